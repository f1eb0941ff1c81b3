#include "net/blob.h"

struct blob {
    size_t references;
    size_t len;
    uint8_t data[];
};

struct blob *blob_new(struct slice bytes)
{
    struct blob *blob = xmalloc(sizeof(*blob) + bytes.len);
    blob->references = 1;
    blob->len = bytes.len;
    if (bytes.len > 0)
        memcpy(blob->data, bytes.data, bytes.len);
    return blob;
}

struct blob *blob_ref(struct blob *blob)
{
    blob->references++;
    return blob;
}

void blob_unref(struct blob *blob)
{
    if (blob && --blob->references == 0)
        free(blob);
}

struct slice blob_slice(const struct blob *blob)
{
    return slice_of(blob->data, blob->len);
}

bool blob_is_shared(const struct blob *blob)
{
    return blob->references > 1;
}
