#include "base/sealed.h"

#include "base/arena.h"
#include "base/text.h"

#include <stdalign.h>
#include <stdatomic.h>

enum { SHARED_TEXTS = 8 };

/* The items follow the header, and the texts follow the items, so that no text is padded. */
struct header {
    alignas(void *) atomic_uint references;
};

struct sealer {
    char *items, *texts; /* NULL while measuring, when the copy goes to `scratch`. */
    size_t items_len, texts_len;
    struct arena scratch;
    struct slice recent[SHARED_TEXTS];
    size_t text_count;
};

const void *sealed_new(sealed_copy_fn *copy, const void *draft)
{
    struct sealer measure = {0};
    copy(&measure, draft);
    arena_done(&measure.scratch);

    struct header *header = xmalloc(sizeof(*header) + measure.items_len + measure.texts_len);
    atomic_init(&header->references, 1);
    char *items = (char *)(header + 1);
    return copy(&(struct sealer){.items = items, .texts = items + measure.items_len}, draft);
}

static struct header *header_of(const void *root)
{
    return (struct header *)root - 1;
}

const void *sealed_hold(const void *root)
{
    if (root)
        atomic_fetch_add_explicit(&header_of(root)->references, 1, memory_order_relaxed);
    return root;
}

void sealed_release(const void *root)
{
    if (root && atomic_fetch_sub_explicit(&header_of(root)->references, 1, memory_order_acq_rel) == 1)
        free(header_of(root));
}

void *sealer_items(struct sealer *sealer, const void *items, size_t count, size_t size)
{
    if (count == 0)
        return NULL;
    void *copy = sealer->items ? sealer->items + sealer->items_len : arena_alloc(&sealer->scratch, count, size);
    sealer->items_len += (count * size + alignof(void *) - 1) & ~(alignof(void *) - 1);
    return memcpy(copy, items, count * size);
}

/* Room for a text of `len` bytes, which the caller fills before it asks for another. */
static char *new_text(struct sealer *sealer, size_t len)
{
    char *copy = sealer->texts ? sealer->texts + sealer->texts_len : arena_alloc(&sealer->scratch, len + 1, 1);
    sealer->texts_len += len + 1;
    sealer->recent[sealer->text_count++ % SHARED_TEXTS] = slice_of(copy, len);
    return copy;
}

const char *sealer_text(struct sealer *sealer, const char *text)
{
    if (text_is_empty(text))
        return "";
    size_t len = strlen(text);
    for (const struct slice *earlier = sealer->recent; earlier < sealer->recent + SHARED_TEXTS; earlier++) {
        const char *tail = earlier->len >= len ? (const char *)earlier->data + earlier->len - len : "";
        if (tail[0] == text[0] && strcmp(tail, text) == 0)
            return tail;
    }
    return memcpy(new_text(sealer, len), text, len + 1);
}

const char *sealer_text_or(struct sealer *sealer, const char *text, const char *fallback)
{
    return text_equal(text_or(text, fallback), fallback) ? fallback : sealer_text(sealer, text);
}

const char *const *sealer_texts(struct sealer *sealer, const char *const *texts, size_t count)
{
    const char **copy = SEALER_COPY(sealer, texts, count);
    for (size_t i = 0; i < count; i++)
        copy[i] = sealer_text(sealer, texts[i]);
    return copy;
}

const char *sealer_path(struct sealer *sealer, const char *first, const char *second)
{
    first = text_or(first, "");
    second = text_or(second, "");
    char *path = new_text(sealer, strlen(first) + 1 + strlen(second));
    stpcpy(stpcpy(stpcpy(path, first), "/"), second);
    return path;
}
