/* Reads an HTTP/1 response from all the bytes that have come so far. Pure. Bodies must not be chunked, which a request
 * in HTTP/1.0 ensures. */
#pragma once

#include "base/error.h"
#include "base/slice.h"

enum { HTTP_RESPONSE_MAX_HEAD_BYTES = 64 * KIB };

/* Borrows from the bytes. */
struct http_response {
    int status; /* Zero until the head is complete. */
    struct slice headers, body;
    bool has_length;
    bool is_whole; /* As far as its length says. One that has none ends with its connection. */
};

struct error *http_response_parse(struct slice bytes, struct http_response *ret) MUST_USE;
struct slice http_response_header(const struct http_response *response, const char *name); /* Empty if absent. */
/* After the end of the connection: fails if the response was cut short. */
struct error *http_response_check_end(const struct http_response *response) MUST_USE;
