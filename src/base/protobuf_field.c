#include "base/protobuf_field.h"

static bool take_varint(struct slice *in, uint64_t *ret)
{
    uint64_t value = 0;
    uint8_t byte;
    for (unsigned shift = 0; shift < 64 && slice_take_u8(in, &byte); shift += 7) {
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) {
            *ret = value;
            return true;
        }
    }
    return false;
}

static bool take_payload(struct slice *in, struct protobuf_field *field)
{
    switch (field->tag & 7) {
    case PROTOBUF_VARINT:
        return take_varint(in, &field->varint);
    case PROTOBUF_FIXED64:
        return slice_take(in, 8, &field->bytes);
    case PROTOBUF_FIXED32:
        return slice_take(in, 4, &field->bytes);
    case PROTOBUF_BYTES:
        return take_varint(in, &field->varint) && field->varint <= in->len &&
               slice_take(in, (size_t)field->varint, &field->bytes);
    default:
        return false;
    }
}

bool protobuf_take_field(struct slice *in, struct protobuf_field *ret)
{
    *ret = (struct protobuf_field){0};
    return take_varint(in, &ret->tag) && ret->tag >> 3 != 0 && take_payload(in, ret);
}

static void add_varint(struct buffer *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        buffer_add_byte(out, (uint8_t)(value | 0x80));
    buffer_add_byte(out, (uint8_t)value);
}

void protobuf_add_bytes(struct buffer *out, uint64_t tag, struct slice bytes)
{
    add_varint(out, tag);
    add_varint(out, bytes.len);
    buffer_add(out, bytes);
}
