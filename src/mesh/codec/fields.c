#include "mesh/codec/fields.h"

#include "base/text.h"

/* Two bytes on the wire can unpack to two hundred. */
#define MAX_UNPACKED_SIZE (128 * MIB)

void decoder_done(struct decoder *decoder)
{
    arena_done(&decoder->arena);
    error_free(decoder->error);
}

static void *allocate(void *context, size_t size)
{
    struct decoder *decoder = context;
    decoder->unpacked_size += size;
    return decoder->unpacked_size <= MAX_UNPACKED_SIZE ? arena_alloc(&decoder->arena, size, 1) : NULL;
}

static void leave_to_arena(void *context UNUSED, void *memory UNUSED)
{
}

void *decoder_unpack(struct decoder *decoder, const ProtobufCMessageDescriptor *type, struct slice bytes)
{
    if (bytes.len > MESH_MAX_RESOURCE_SIZE) {
        decoder_fail(decoder, type->short_name, "is larger than %zu MiB", MESH_MAX_RESOURCE_SIZE / MIB);
        return NULL;
    }
    ProtobufCAllocator allocator = {allocate, leave_to_arena, decoder};
    void *message = protobuf_c_message_unpack(type, &allocator, bytes.len, bytes.data);
    if (decoder->unpacked_size > MAX_UNPACKED_SIZE)
        decoder_fail(decoder, type->short_name, "would take more than %zu MiB to read", MAX_UNPACKED_SIZE / MIB);
    else if (!message)
        decoder_fail(decoder, type->short_name, "is not valid protobuf");
    return decoder->error ? NULL : message;
}

void decoder_fail(struct decoder *decoder, const char *field, const char *format, ...)
{
    if (decoder->error)
        return;
    va_list args;
    va_start(args, format);
    AUTO_FREE char *cause = xvasprintf(format, args);
    va_end(args);
    decoder->error = error_new(EINVAL, "%s: %s", field, cause);
}

const char *decode_text(struct decoder *decoder, const char *field, ProtobufCBinaryData text)
{
    if (text.len == 0)
        return "";
    if (slice_contains(message_slice(text), '\0') || !text_is_utf8(message_slice(text)))
        decoder_fail(decoder, field, "must be UTF-8 without NUL");
    return arena_dup(&decoder->arena, message_slice(text));
}

const char *const *decode_texts(struct decoder *decoder, const char *field, const ProtobufCBinaryData *texts,
                                size_t count)
{
    const char **decoded = ARENA_NEW(&decoder->arena, const char *, count);
    for (size_t i = 0; i < count; i++)
        decoded[i] = decode_text(decoder, field, texts[i]);
    return decoded;
}

uint32_t decode_at_most(struct decoder *decoder, const char *field, uint32_t value, uint32_t max)
{
    if (value <= max)
        return value;
    decoder_fail(decoder, field, "%u is not supported", value);
    return 0;
}

void *encoder_messages(struct arena *arena, const ProtobufCMessageDescriptor *type, size_t count)
{
    ProtobufCMessage **messages = ARENA_NEW(arena, ProtobufCMessage *, count);
    for (size_t i = 0; i < count; i++)
        messages[i] = message_new(arena, type);
    return (void *)messages;
}

ProtobufCBinaryData encode_text(const char *text)
{
    return message_bytes(slice_of_text(text));
}

ProtobufCBinaryData *encode_texts(struct arena *arena, const char *const *texts, size_t count)
{
    ProtobufCBinaryData *encoded = ARENA_NEW(arena, ProtobufCBinaryData, count);
    for (size_t i = 0; i < count; i++)
        encoded[i] = encode_text(texts[i]);
    return encoded;
}

ProtobufCBinaryData encode_ip(const struct ip_addr *ip)
{
    return message_bytes(ip_addr_slice(ip));
}
