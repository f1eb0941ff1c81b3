#include "mesh/struct_codec.h"

#include "base/protobuf_field.h"
#include "base/text.h"

#include <endian.h>
#include <math.h>

enum {
    TAG_ITEM = PROTOBUF_TAG(1, PROTOBUF_BYTES), /* Of a Struct or a ListValue. */
    TAG_ENTRY_KEY = PROTOBUF_TAG(1, PROTOBUF_BYTES),
    TAG_ENTRY_VALUE = PROTOBUF_TAG(2, PROTOBUF_BYTES),
    TAG_NULL = PROTOBUF_TAG(1, PROTOBUF_VARINT),
    TAG_NUMBER = PROTOBUF_TAG(2, PROTOBUF_FIXED64),
    TAG_STRING = PROTOBUF_TAG(3, PROTOBUF_BYTES),
    TAG_BOOL = PROTOBUF_TAG(4, PROTOBUF_VARINT),
    TAG_STRUCT = PROTOBUF_TAG(5, PROTOBUF_BYTES),
    TAG_LIST = PROTOBUF_TAG(6, PROTOBUF_BYTES),
};

union number {
    double value;
    uint64_t bits;
};

static struct error *too_deep(void)
{
    return error_new(EINVAL, "Struct is nested more than %d deep", STRUCT_MAX_DEPTH);
}

static struct error *too_large(void)
{
    return error_new(EINVAL, "Struct is larger than %zu KiB", STRUCT_MAX_SIZE / KIB);
}

static struct error *encode_container(const json_t *container, unsigned depth, struct buffer *out);

/* Appends a field that holds a Value. */
static struct error *encode_value(const json_t *value, uint8_t tag, unsigned depth, struct buffer *out)
{
    AUTO_BUFFER struct buffer body = {0};
    if (json_is_object(value) || json_is_array(value)) {
        AUTO_BUFFER struct buffer inner = {0};
        TRY(encode_container(value, depth + 1, &inner));
        protobuf_add_bytes(&body, json_is_object(value) ? TAG_STRUCT : TAG_LIST, buffer_slice(&inner));
    } else if (json_is_string(value)) {
        protobuf_add_bytes(&body, TAG_STRING, slice_of_text(json_string_value(value)));
    } else if (json_is_number(value)) {
        uint64_t bits = htole64((union number){json_number_value(value)}.bits);
        buffer_add_byte(&body, TAG_NUMBER);
        buffer_add(&body, slice_of(&bits, sizeof(bits)));
    } else {
        buffer_add_byte(&body, json_is_boolean(value) ? TAG_BOOL : TAG_NULL);
        buffer_add_byte(&body, json_is_true(value));
    }
    protobuf_add_bytes(out, tag, buffer_slice(&body));
    return NULL;
}

static struct error *encode_container(const json_t *container, unsigned depth, struct buffer *out)
{
    if (depth > STRUCT_MAX_DEPTH)
        return too_deep();
    for (size_t i = 0; i < json_array_size(container); i++)
        TRY(encode_value(json_array_get(container, i), TAG_ITEM, depth, out));

    AUTO_VECTOR VECTOR(const char *) keys = {0};
    json_t *object = (json_t *)container;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        VECTOR_PUSH(&keys, json_object_iter_key(at));
    VECTOR_SORT(&keys, text_compare_indirect);
    VECTOR_FOR_EACH (key, &keys) {
        AUTO_BUFFER struct buffer entry = {0};
        protobuf_add_bytes(&entry, TAG_ENTRY_KEY, slice_of_text(*key));
        TRY(encode_value(json_object_get(object, *key), TAG_ENTRY_VALUE, depth, &entry));
        protobuf_add_bytes(out, TAG_ITEM, buffer_slice(&entry));
    }
    return out->len > STRUCT_MAX_SIZE ? too_large() : NULL;
}

struct error *struct_encode(const json_t *object, struct buffer *out)
{
    if (!json_is_object(object))
        return error_new(EINVAL, "a Struct must be an object");
    AUTO_BUFFER struct buffer encoded = {0};
    TRY(encode_container(object, 1, &encoded));
    buffer_add(out, buffer_slice(&encoded));
    return NULL;
}

static struct error *take_field(struct slice *in, struct protobuf_field *field)
{
    return protobuf_take_field(in, field) ? NULL : error_new(EINVAL, "Struct is not valid protobuf");
}

static struct error *check_text(struct slice text)
{
    if (slice_contains(text, '\0') || !text_is_utf8(text))
        return error_new(EINVAL, "text in a Struct must be UTF-8 without NUL");
    return NULL;
}

static struct error *decode_container(struct slice in, unsigned depth, json_t *container);

/* Replaces *value, unless the field is unknown. */
static struct error *decode_kind(const struct protobuf_field *field, unsigned depth, json_t **value)
{
    AUTO_JSON json_t *decoded = NULL;
    if (field->tag == TAG_NULL) {
        decoded = json_null();
    } else if (field->tag == TAG_BOOL) {
        decoded = json_boolean(field->varint);
    } else if (field->tag == TAG_NUMBER) {
        uint64_t bits = 0;
        for (size_t i = field->bytes.len; i-- > 0;)
            bits = bits << 8 | field->bytes.data[i];
        union number number = {.bits = bits};
        if (!isfinite(number.value))
            return error_new(EINVAL, "a number in a Struct must be finite");
        decoded = json_real(number.value);
    } else if (field->tag == TAG_STRING) {
        TRY(check_text(field->bytes));
        decoded = json_stringn_nocheck((const char *)field->bytes.data, field->bytes.len);
    } else if (field->tag == TAG_STRUCT || field->tag == TAG_LIST) {
        decoded = field->tag == TAG_STRUCT ? json_object() : json_array();
        TRY(decode_container(field->bytes, depth + 1, decoded));
    } else {
        return NULL;
    }
    json_decref(*value);
    *value = TAKE_PTR(decoded);
    return NULL;
}

static struct error *decode_value(struct slice in, unsigned depth, json_t **value)
{
    for (struct protobuf_field field; in.len > 0;) {
        TRY(take_field(&in, &field));
        TRY(decode_kind(&field, depth, value));
    }
    return NULL;
}

static struct error *decode_entry(struct slice in, unsigned depth, json_t *object)
{
    struct slice key = {0};
    AUTO_JSON json_t *value = json_null();
    for (struct protobuf_field field; in.len > 0;) {
        TRY(take_field(&in, &field));
        if (field.tag == TAG_ENTRY_KEY)
            key = field.bytes;
        else if (field.tag == TAG_ENTRY_VALUE)
            TRY(decode_value(field.bytes, depth, &value));
    }
    TRY(check_text(key));
    AUTO_FREE char *name = slice_dup(key);
    json_object_set_nocheck(object, name, value);
    return NULL;
}

static struct error *decode_container(struct slice in, unsigned depth, json_t *container)
{
    if (depth > STRUCT_MAX_DEPTH)
        return too_deep();
    for (struct protobuf_field field; in.len > 0;) {
        TRY(take_field(&in, &field));
        if (field.tag == TAG_ITEM && json_is_object(container)) {
            TRY(decode_entry(field.bytes, depth, container));
        } else if (field.tag == TAG_ITEM) {
            AUTO_JSON json_t *value = json_null();
            TRY(decode_value(field.bytes, depth, &value));
            json_array_append(container, value);
        }
    }
    return NULL;
}

struct error *struct_decode(struct slice bytes, json_t **ret)
{
    if (bytes.len > STRUCT_MAX_SIZE)
        return too_large();
    AUTO_JSON json_t *object = json_object();
    TRY(decode_container(bytes, 1, object));
    *ret = TAKE_PTR(object);
    return NULL;
}
