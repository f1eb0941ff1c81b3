/* google.protobuf.Struct, the form of node and CA metadata, to and from JSON. It is read here rather than by
 * protobuf-c, which would follow a peer's nesting until the stack ran out. Safe on any thread. */
#pragma once

#include "base/json.h"

enum { STRUCT_MAX_DEPTH = 32 };
#define STRUCT_MAX_SIZE (256 * KIB)

/* Appends `object` to `out`, with keys in sorted order. Nothing is appended if it breaks a limit. */
struct error *struct_encode(const json_t *object, struct buffer *out) MUST_USE;
/* Gives an object, which the caller owns. Numbers become reals. Text must be UTF-8 without NUL. */
struct error *struct_decode(struct slice bytes, json_t **ret) MUST_USE;
