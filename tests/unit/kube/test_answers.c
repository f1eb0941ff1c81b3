#include "support.h"

#include "kube/api/refusal.h"
#include "kube/api/review.h"

TEST(test_refusals)
{
    static const struct {
        int status, code;
        const char *body, *text;
    } cases[] = {
        {404, ENOENT, "{kind: Status, message: gone}", "404 Not Found: gone"},
        {404, EIO, "{message: gone}", "404 Not Found: raw"},
        {409, EEXIST, "{kind: Status, reason: AlreadyExists}", "409 Conflict"},
        {409, ESTALE, "{kind: Status, reason: Conflict}", "409 Conflict"},
        {422, EINVAL, "{kind: Status, details: {causes: [field: spec]}}", "422 Invalid"},
        {422, ESTALE, "{kind: Status, details: {causes: [field: metadata.uid]}}", "422 Invalid"},
        {403, EPERM, "{kind: Status, message: \"a\\nb\"}", "403 Forbidden: a\\nb"},
        {302, EIO, "null", "302: raw"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_JSON json_t *body = yaml("%s", cases[i].body);
        AUTO_ERROR struct error *error = api_refusal(cases[i].status, body, SLICE_LITERAL("raw\n"));
        assert_string_equal(error->text, cases[i].text);
        assert_int_equal(error->code, cases[i].code);
    }
}

TEST(test_reviews)
{
    static const struct {
        const char *authenticated, *audience, *user, *group;
        bool accepted;
    } cases[] = {
        {"true", "istio-ca", "system:serviceaccount:shop:cart", "system:serviceaccounts", true},
        {"false", "istio-ca", "system:serviceaccount:shop:cart", "system:serviceaccounts", false},
        {"true", "kubernetes", "system:serviceaccount:shop:cart", "system:serviceaccounts", false},
        {"true", "istio-ca", "system:serviceaccount:shop:cart", "system:authenticated", false},
        {"true", "istio-ca", "oidc:system:serviceaccount:shop:cart", "system:serviceaccounts", false},
        {"true", "istio-ca", "system:serviceaccount:shop:cart:x", "system:serviceaccounts", false},
        {"true", "istio-ca", "system:serviceaccount::cart", "system:serviceaccounts", false},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_JSON json_t *answer = yaml("{kind: TokenReview, status: {authenticated: %s, audiences: [%s], "
                                        "user: {username: '%s', groups: ['%s']}}}",
                                        cases[i].authenticated, cases[i].audience, cases[i].user, cases[i].group);
        AUTO_ARENA struct arena arena = {0};
        struct token_owner owner = {0};
        AUTO_ERROR struct error *error = review_read(&arena, answer, "istio-ca", &owner);
        assert_int_equal(error ? error->code : 0, cases[i].accepted ? 0 : EACCES);
        assert_true(text_equal(owner.service_account, cases[i].accepted ? "cart" : NULL));
    }
    json_t *request = NULL;
    assert_fails(review_write(SLICE_LITERAL("\xff"), "istio-ca", &request), "not text");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_refusals),
        cmocka_unit_test(test_reviews),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
