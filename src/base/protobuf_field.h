/* Protobuf's wire format, one field at a time, for what protobuf-c cannot read in bounded stack or memory. */
#pragma once

#include "base/buffer.h"

enum protobuf_type { PROTOBUF_VARINT = 0, PROTOBUF_FIXED64 = 1, PROTOBUF_BYTES = 2, PROTOBUF_FIXED32 = 5 };

#define PROTOBUF_TAG(number, type) ((number) << 3 | (type))

struct protobuf_field {
    uint64_t tag;
    uint64_t varint;
    struct slice bytes; /* Of any other type. */
};

bool protobuf_take_field(struct slice *in, struct protobuf_field *ret);
/* Appends a field whose type is PROTOBUF_BYTES. */
void protobuf_add_bytes(struct buffer *out, uint64_t tag, struct slice bytes);
