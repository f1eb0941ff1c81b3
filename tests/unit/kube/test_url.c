#include "support.h"

#include "kube/api/access/url.h"

TEST(test_servers)
{
    static const struct {
        const char *text, *parsed;
    } cases[] = {
        {"https://api.example.com", "api.example.com 443 "},
        {"HTTPS://10.0.0.1:6443/", "10.0.0.1 6443 "},
        {"https://[fd00::1]:6443", "fd00::1 6443 "},
        {"https://[fd00::1]/k8s/clusters/c-1//", "fd00::1 443 /k8s/clusters/c-1"},
        {" api:6443\n", "api 6443 "},
        {"http://api", NULL},
        {"https://", NULL},
        {"https://api:0", NULL},
        {"https://api:65536", NULL},
        {"https://fd00::1", NULL},
        {"https://ann:secret@api", NULL},
        {"https://api/a?b", NULL},
        {"https://api\r\nHost", NULL},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_ARENA struct arena arena = {0};
        struct server_url url;
        AUTO_ERROR struct error *error = server_url_parse(&arena, cases[i].text, &url);
        const char *got = error ? NULL : arena_printf(&arena, "%s %u %s", url.host, url.port, url.path);
        if (!text_equal(got, cases[i].parsed))
            fail_msg("%s: got \"%s\"", cases[i].text, error ? error->text : got);
    }
}

TEST(test_proxies)
{
    AUTO_ARENA struct arena arena = {0};
    struct http_proxy proxy;
    assert_ok(proxy_url_parse(&arena, "squid", &proxy));
    assert_int_equal(proxy.port, 80);
    assert_null(proxy.authorization);
    assert_ok(proxy_url_parse(&arena, "http://ann:a@b%2F@squid:3128/", &proxy));
    assert_string_equal(proxy.host, "squid");
    assert_int_equal(proxy.port, 3128);
    assert_string_equal(proxy.authorization, "Basic YW5uOmFAYi8=");
    assert_fails(proxy_url_parse(&arena, "socks5://localhost:1080", &proxy), "SOCKS");
    assert_fails(proxy_url_parse(&arena, "http://ann:%4@squid", &proxy), "must read");
}

TEST(test_no_proxy)
{
    static const struct {
        const char *host, *no_proxy;
        bool direct;
    } cases[] = {
        {"api.example.com", NULL, false},
        {"api.example.com", ",", false},
        {"api.example.com", "a, *", true},
        {"api.example.com", "EXAMPLE.com", true},
        {"example.com", "example.com", true},
        {"badexample.com", "example.com", false},
        {"api.example.com", ".example.com", true},
        {"api.example.com", "*.example.com", true},
        {"example.com", ".example.com", false},
        {"api.example.com", "example.com:6443", true},
        {"api.example.com", "example.com:443", false},
        {"10.96.0.1", "a,10.96.0.0/12", true},
        {"10.96.0.1", "10.0.0.0/12", false},
        {"10.96.0.1", "10.96.0.1:6443", true},
        {"10.96.0.1", "0.1", false},
        {"fd00::1", "fd00::/64", true},
        {"fd00::1", "[fd00::1]:6443", true},
        {"fd00::1", "fd00::2", false},
        {"localhost", "", true},
        {"127.0.0.2", "", true},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        if (server_url_skips_proxy(&(struct server_url){cases[i].host, 6443, ""}, cases[i].no_proxy) != cases[i].direct)
            fail_msg("%s with NO_PROXY=%s", cases[i].host, text_or(cases[i].no_proxy, ""));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_servers),
        cmocka_unit_test(test_proxies),
        cmocka_unit_test(test_no_proxy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
