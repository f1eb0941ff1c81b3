/* What the codecs share: moving fields between the model and protobuf-c's messages. */
#pragma once

#include "base/message.h"
#include "mesh/codec.h"

/* Holds a message and the draft that is made from it. The first fault is kept, so that a decoder can read every field
 * and check once. */
struct decoder {
    struct arena arena;
    size_t unpacked_size;
    struct error *error;
};

void decoder_done(struct decoder *decoder);
#define AUTO_DECODER __attribute__((cleanup(decoder_done)))

/* Gives NULL after noting a fault. */
void *decoder_unpack(struct decoder *decoder, const ProtobufCMessageDescriptor *type, struct slice bytes);
void decoder_fail(struct decoder *decoder, const char *field, const char *format, ...) PRINTF_LIKE(3, 4);

const char *decode_text(struct decoder *decoder, const char *field, ProtobufCBinaryData text) ALLOCATES;
const char *const *decode_texts(struct decoder *decoder, const char *field, const ProtobufCBinaryData *texts,
                                size_t count);
/* For enums and ports. */
uint32_t decode_at_most(struct decoder *decoder, const char *field, uint32_t value, uint32_t max);

/* An array of pointers to `count` new messages. */
void *encoder_messages(struct arena *arena, const ProtobufCMessageDescriptor *type, size_t count) ALLOCATES;

/* These borrow from their arguments. */
ProtobufCBinaryData encode_text(const char *text);
ProtobufCBinaryData *encode_texts(struct arena *arena, const char *const *texts, size_t count) ALLOCATES;
ProtobufCBinaryData encode_ip(const struct ip_addr *ip);
