#include "../unit.h"

#include "net/http_response.h"

enum { REFUSED = -1 };

TEST(test_a_status_has_three_digits)
{
    static const struct {
        const char *bytes;
        int status;
    } cases[] = {
        {"HTTP/1.1 200 OK\r\n\r\n", 200},
        {"HTTP/1.0 503\r\n\r\n", 503},
        {"HTTP/1.1 204 \n\n", 204},
        {"HTTP/1.1 200 OK\r\n", 0},
        {"HTTP/1.1 2000 OK\r\n\r\n", REFUSED},
        {"HTTP/1.1 200OK\r\n\r\n", REFUSED},
        {"HTTP/1.1 099 Low\r\n\r\n", REFUSED},
        {"HTTP/2 200 OK\r\n\r\n", REFUSED},
        {"\r\n", REFUSED},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct http_response response = {0};
        AUTO_ERROR struct error *error = http_response_parse(slice_of_text(cases[i].bytes), &response);
        if ((error ? REFUSED : response.status) != cases[i].status)
            fail_msg("%s", cases[i].bytes);
    }
}

TEST(test_a_body_ends_with_its_length_or_else_with_its_connection)
{
    struct http_response response = {0};
    assert_ok(http_response_parse(SLICE_LITERAL("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nabc"), &response));
    assert_true(response.is_whole && slice_is(response.body, "ab"));
    assert_ok(http_response_parse(SLICE_LITERAL("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nabc"), &response));
    assert_fails(http_response_check_end(&response), "cut short");
    assert_ok(http_response_parse(SLICE_LITERAL("HTTP/1.1 200 OK\r\n\r\nabc"), &response));
    assert_true(!response.is_whole && slice_is(response.body, "abc"));
    assert_ok(http_response_check_end(&response));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_status_has_three_digits),
        cmocka_unit_test(test_a_body_ends_with_its_length_or_else_with_its_connection),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
