#include "kube/api/review.h"

#include "base/text.h"

#define EXTRA_PREFIX "authentication.kubernetes.io/"

struct error *review_write(struct slice token, const char *audience, json_t **ret)
{
    if (token.len == 0 || !text_is_utf8(token))
        return error_new(EACCES, "the token is not text");
    *ret = must_allocate(json_pack("{s:s, s:s, s:{s:s%, s:[s]}}", "apiVersion", "authentication.k8s.io/v1", "kind",
                                   "TokenReview", "spec", "token", token.data, token.len, "audiences", audience));
    return NULL;
}

static bool lists(const json_t *list, const char *text)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (text_equal(json_text(json_array_get(list, i)), text))
            return true;
    }
    return false;
}

struct error *review_read(struct arena *arena, const json_t *answer, const char *audience, struct token_owner *ret)
{
    const json_t *status = JSON_AT(answer, "status"), *user = JSON_AT(status, "user");
    if (!text_equal(JSON_TEXT(answer, "kind"), "TokenReview"))
        return error_new(EBADMSG, "the answer is not a TokenReview");
    if (!json_is_true(JSON_AT(status, "authenticated")))
        return error_new(EACCES, "the API server refused the token: %s",
                         text_or(JSON_TEXT(status, "error"), "it gave no reason"));
    /* An authenticator that knows nothing of audiences accepts a token that was meant for another. */
    if (!lists(JSON_AT(status, "audiences"), audience))
        return error_new(EACCES, "the token is not for the audience %s", audience);
    struct slice account = slice_of_text(JSON_TEXT(user, "username")), namespace;
    if (!lists(JSON_AT(user, "groups"), "system:serviceaccounts") ||
        !slice_take_prefix(&account, "system:serviceaccount:") || !slice_take_until(&account, ':', &namespace) ||
        namespace.len == 0 || account.len == 0 || slice_contains(account, ':'))
        return error_new(EACCES, "the token is not a service account's");
    *ret = (struct token_owner){
        .namespace = arena_dup(arena, namespace),
        .service_account = arena_dup(arena, account),
        .pod_name = json_text(json_array_get(JSON_AT(user, "extra", EXTRA_PREFIX "pod-name"), 0)),
        .pod_uid = json_text(json_array_get(JSON_AT(user, "extra", EXTRA_PREFIX "pod-uid"), 0)),
    };
    return NULL;
}
