#include "kube/api/refusal.h"

#include "base/text.h"

enum { MAX_MESSAGE_BYTES = 1000, MAX_FOREIGN_TEXT_BYTES = 200 };

static const struct meaning {
    int status;
    int code;
    const char *phrase;
} meanings[] = {
    {400, EINVAL, " Bad Request"},        {401, EPERM, " Unauthorized"}, {403, EPERM, " Forbidden"},
    {404, ENOENT, " Not Found"},          {409, ESTALE, " Conflict"},    {410, ESTALE, " Gone"},
    {413, EINVAL, " Too Large"},          {422, EINVAL, " Invalid"},     {429, EAGAIN, " Too Many Requests"},
    {500, EIO, " Internal Server Error"}, {502, EIO, " Bad Gateway"},    {503, EAGAIN, " Service Unavailable"},
    {504, ETIMEDOUT, " Gateway Timeout"},
};

bool api_is_status(const json_t *body)
{
    return text_equal(JSON_TEXT(body, "kind"), "Status");
}

bool api_status_has_cause(const json_t *body, const char *key, const char *value)
{
    return json_find_by(JSON_AT(body, "details", "causes"), key, value) != NULL;
}

static int refine_code(int code, const json_t *body)
{
    /* Only the API server itself can speak for an object; a load balancer's 404 says nothing about one. */
    if (!api_is_status(body))
        return code == ENOENT || code == ESTALE || code == EINVAL ? EIO : code;
    if (text_equal(JSON_TEXT(body, "reason"), "AlreadyExists"))
        return EEXIST;
    /* A patch that names another UID is refused as an attempt to change it. */
    return code == EINVAL && api_status_has_cause(body, "field", "metadata.uid") ? ESTALE : code;
}

struct error *api_refusal(int status, const json_t *body, struct slice text)
{
    struct meaning meaning = {status, EIO, ""};
    for (size_t i = 0; i < ARRAY_LEN(meanings); i++) {
        if (meanings[i].status == status)
            meaning = meanings[i];
    }
    struct slice message = api_is_status(body) ? slice_of_text(JSON_TEXT(body, "message")) : slice_trim(text);
    if (status == 401 && slice_is(message, "Unauthorized"))
        message = SLICE_LITERAL("the API server did not accept the credentials");
    AUTO_BUFFER struct buffer printable = {0};
    text_add_printable(&printable,
                       slice_take_at_most(&message, api_is_status(body) ? MAX_MESSAGE_BYTES : MAX_FOREIGN_TEXT_BYTES));
    return error_new(refine_code(meaning.code, body), "%d%s%s%s%s", status, meaning.phrase, printable.len ? ": " : "",
                     buffer_text(&printable), message.len ? "..." : "");
}
