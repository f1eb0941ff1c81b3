/* Base64 with padding (RFC 4648 section 4), as in the data of a Secret. */
#pragma once

#include "base/buffer.h"

/* Both append to `out`. */
void base64_encode(struct buffer *out, struct slice bytes);
/* Skips line breaks, as Kubernetes does. After a failure, `out` may hold a part. */
bool base64_decode(struct slice text, struct buffer *out) MUST_USE;
