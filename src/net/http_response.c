#include "net/http_response.h"

struct slice http_response_header(const struct http_response *response, const char *name)
{
    for (struct slice rest = response->headers, line, key; slice_take_until(&rest, '\n', &line);) {
        if (slice_take_until(&line, ':', &key) && slice_is_ignoring_case(key, name))
            return slice_trim(line);
    }
    return (struct slice){0};
}

static bool take_head(struct slice *in, struct slice *ret)
{
    struct slice rest = *in, line;
    while (slice_take_until(&rest, '\n', &line)) {
        if (slice_trim(line).len == 0)
            return slice_take(in, in->len - rest.len, ret);
    }
    return false;
}

/* RFC 9112 section 4. Some servers leave out the reason, and the space before it. */
static bool take_status_line(struct slice *in, int *ret_status)
{
    struct slice line, version, digits;
    uint64_t status;
    if (!slice_take_until(in, '\n', &line) || !slice_take_until(&line, ' ', &version) ||
        !slice_starts_with(version, "HTTP/1.") || !slice_take_field(&line, ' ', &digits))
        return false;
    digits = slice_trim(digits);
    if (digits.len != 3 || !slice_parse_uint(digits, 599, &status) || status < 100)
        return false;
    *ret_status = (int)status;
    return true;
}

struct error *http_response_parse(struct slice bytes, struct http_response *ret)
{
    struct http_response response = {0};
    struct slice window = slice_of(bytes.data, min_size(bytes.len, HTTP_RESPONSE_MAX_HEAD_BYTES));
    if (!take_head(&window, &response.headers)) {
        *ret = response;
        return bytes.len < HTTP_RESPONSE_MAX_HEAD_BYTES ? NULL : error_new(EBADMSG, "the answer's head is too long");
    }
    slice_skip(&bytes, response.headers.len);
    if (!take_status_line(&response.headers, &response.status))
        return error_new(EBADMSG, "the answer is not HTTP");
    uint64_t length = 0;
    response.has_length = slice_parse_uint(http_response_header(&response, "content-length"), SIZE_MAX, &length);
    response.is_whole = response.has_length && bytes.len >= length;
    response.body = response.is_whole ? slice_take_at_most(&bytes, length) : bytes;
    *ret = response;
    return NULL;
}

struct error *http_response_check_end(const struct http_response *response)
{
    if (response->status == 0)
        return error_new(ECONNRESET, "the connection ended with no answer");
    return response->has_length && !response->is_whole ? error_new(ECONNRESET, "the answer was cut short") : NULL;
}
