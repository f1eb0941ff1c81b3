#include "../unit.h"

#include "base/address.h"
#include "base/text.h"

/* NULL stands for a refusal. */
static void assert_outcome(const char *input, const char *got, const char *expected)
{
    if (!text_equal(got, expected))
        fail_msg("\"%s\" gave %s", input, text_or(got, "a refusal"));
}

TEST(test_addresses_print_in_their_canonical_form)
{
    static const struct {
        const char *text, *canonical;
    } cases[] = {
        {"0.0.0.0", "0.0.0.0"},
        {"255.100.10.9", "255.100.10.9"},
        {"FD00:0:0::01", "fd00::1"},
        {"::", "::"},
        {"", NULL},
        {"10.0.0", NULL},
        {"10.0.0.256", NULL},
        {"010.0.0.1", NULL},
        {"10.0.0.1 ", NULL},
        {"fe80::1%eth0", NULL},
        {"1111:2222:3333:4444:5555:6666:7777:8888:9999:aaaa:bbbb", NULL},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct ip_addr addr;
        bool ok = ip_addr_parse(slice_of_text(cases[i].text), &addr);
        assert_outcome(cases[i].text, ok ? ip_addr_to_text(&addr).text : NULL, cases[i].canonical);
    }
    assert_false(ip_addr_parse(SLICE_LITERAL("10.0.0.1\0.example"), &(struct ip_addr){0}));
    assert_false(ip_addr_from_bytes(SLICE_LITERAL("12345"), &(struct ip_addr){0}));
}

static struct ip_addr addr_of(const char *text)
{
    struct ip_addr addr = {0};
    assert_true(ip_addr_parse(slice_of_text(text), &addr));
    return addr;
}

TEST(test_loopback)
{
    const struct ip_addr yes[] = {addr_of("127.9.9.9"), ip_addr_loopback(AF_INET), addr_of("::1")};
    const struct ip_addr no[] = {addr_of("128.0.0.1"), ip_addr_any(AF_INET6), {0}};
    for (size_t i = 0; i < ARRAY_LEN(yes); i++) {
        assert_true(ip_addr_is_loopback(&yes[i]));
        assert_false(ip_addr_is_loopback(&no[i]));
    }
}

TEST(test_ranges_parse_and_mask)
{
    static const struct {
        const char *text, *masked;
    } cases[] = {
        {"10.1.2.3", "10.1.2.3/32"},
        {"10.255.2.3/9", "10.128.0.0/9"},
        {"10.1.2.3/0", "0.0.0.0/0"},
        {"fd00::ff/125", "fd00::f8/125"},
        {"10.0.0.0/33", NULL},
        {"::/129", NULL},
        {"10.0.0.0/", NULL},
        {"10.0.0.0/-1", NULL},
        {"/8", NULL},
        {"10.0.0.0/8/8", NULL},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct ip_range range = {0};
        bool ok = ip_range_parse(slice_of_text(cases[i].text), &range);
        range = ip_range_masked(&range);
        assert_outcome(cases[i].text, ok ? ip_range_to_text(&range).text : NULL, cases[i].masked);
    }
}

TEST(test_ranges_contain)
{
    static const struct {
        const char *range, *addr;
        bool inside;
    } cases[] = {
        {"10.0.0.0/23", "10.0.1.255", true}, {"10.0.0.0/23", "10.0.2.0", false}, {"10.9.9.9/8", "10.0.0.1", true},
        {"10.0.0.1", "10.0.0.2", false},     {"0.0.0.0/0", "8.8.8.8", true},     {"0.0.0.0/0", "::", false},
        {"::/0", "10.0.0.1", false},         {"fd00::/64", "fd00::1:2", true},   {"fd00::/64", "fd00:0:0:1::", false},
        {"::/128", "0.0.0.0", false},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct ip_range range;
        struct ip_addr addr = addr_of(cases[i].addr);
        assert_true(ip_range_parse(slice_of_text(cases[i].range), &range));
        if (ip_range_contains(&range, &addr) != cases[i].inside)
            fail_msg("%s in %s", cases[i].addr, cases[i].range);
    }
}

TEST(test_socket_addresses_survive_text_and_the_kernel_form)
{
    static const struct {
        const char *text, *result;
    } cases[] = {
        {"10.0.0.1:80", "10.0.0.1:80"},
        {"[::1]:65535", "[::1]:65535"},
        {"[::ffff:10.0.0.1]:1", "10.0.0.1:1"},
        {"10.0.0.1", NULL},
        {"10.0.0.1:0", NULL},
        {"10.0.0.1:65536", NULL},
        {"10.0.0.1:+80", NULL},
        {"::1:80", NULL},
        {"[::1]80", NULL},
        {"[::1:80", NULL},
        {":80", NULL},
        {"[]:80", NULL},
        {"example:80", NULL},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct ip_port address;
        union socket_address kernel_form;
        bool ok = ip_port_parse(slice_of_text(cases[i].text), &address) &&
                  ip_port_to_socket(&address, &kernel_form) > 0 && ip_port_from_socket(&kernel_form, &address);
        assert_outcome(cases[i].text, ok ? ip_port_to_text(&address).text : NULL, cases[i].result);
    }
    assert_false(ip_port_from_socket(&(union socket_address){.any.sa_family = AF_UNIX}, &(struct ip_port){0}));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_addresses_print_in_their_canonical_form),
        cmocka_unit_test(test_loopback),
        cmocka_unit_test(test_ranges_parse_and_mask),
        cmocka_unit_test(test_ranges_contain),
        cmocka_unit_test(test_socket_addresses_survive_text_and_the_kernel_form),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
