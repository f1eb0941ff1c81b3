#include "../unit.h"

#include "base/random.h"
#include "mesh/dns_message.h"

#define HEADER(flags, questions, additionals) "\x12\x34" flags "\0" questions "\0\0\0\0\0" additionals
#define QUERY_HEADER HEADER("\1\0", "\1", "\0")
#define EDNS_HEADER HEADER("\1\0", "\1", "\1")
#define NAME "\3Web\4shop\0"
#define A_IN "\0\1\0\1"
#define OPT(size, version) "\0\0\x29" size "\0" version "\x80\0\0\0"

TEST(test_classifies_messages)
{
    const struct {
        const char *name;
        struct slice wire;
        enum dns_message_kind kind;
        uint16_t udp_limit;
    } cases[] = {
        {"plain", SLICE_LITERAL(QUERY_HEADER NAME A_IN), DNS_PLAIN_QUERY, 512},
        {"EDNS", SLICE_LITERAL(EDNS_HEADER NAME A_IN OPT("\4\xd0", "\0")), DNS_PLAIN_QUERY, 1232},
        {"tiny EDNS size", SLICE_LITERAL(EDNS_HEADER NAME A_IN OPT("\0\1", "\0")), DNS_PLAIN_QUERY, 512},
        {"huge EDNS size", SLICE_LITERAL(EDNS_HEADER NAME A_IN OPT("\xff\xff", "\0")), DNS_PLAIN_QUERY, 4096},
        {"EDNS version 1", SLICE_LITERAL(EDNS_HEADER NAME A_IN OPT("\2\0", "\1")), DNS_OTHER_QUERY, 512},
        {"missing OPT", SLICE_LITERAL(EDNS_HEADER NAME A_IN), DNS_OTHER_QUERY, 512},
        {"short header", SLICE_LITERAL("\x12\x34\1\0"), DNS_NOT_A_QUERY, 512},
        {"response", SLICE_LITERAL(HEADER("\x81\0", "\1", "\0") NAME A_IN), DNS_NOT_A_QUERY, 512},
        {"update", SLICE_LITERAL(HEADER("\x28\0", "\1", "\0") NAME A_IN), DNS_OTHER_QUERY, 512},
        {"two questions", SLICE_LITERAL(HEADER("\1\0", "\2", "\0") NAME A_IN NAME A_IN), DNS_OTHER_QUERY, 512},
        {"chaos class", SLICE_LITERAL(QUERY_HEADER NAME "\0\1\0\3"), DNS_OTHER_QUERY, 512},
        {"pointer to itself", SLICE_LITERAL(QUERY_HEADER "\xc0\x0c" A_IN), DNS_OTHER_QUERY, 512},
        {"dot in a label", SLICE_LITERAL(QUERY_HEADER "\10web.shop\0" A_IN), DNS_OTHER_QUERY, 512},
        {"NUL in a label", SLICE_LITERAL(QUERY_HEADER "\4web\0\0" A_IN), DNS_OTHER_QUERY, 512},
        {"trailing bytes", SLICE_LITERAL(QUERY_HEADER NAME A_IN "x"), DNS_OTHER_QUERY, 512},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct dns_query query;
        enum dns_message_kind kind = dns_query_parse(cases[i].wire, &query);
        if (kind != cases[i].kind || query.udp_limit != cases[i].udp_limit ||
            (kind == DNS_PLAIN_QUERY && strcmp(query.name, "web.shop") != 0))
            fail_msg("%s: kind %d, limit %u, name \"%s\"", cases[i].name, kind, query.udp_limit, query.name);
    }
}

TEST(test_name_length_limit)
{
    for (size_t last_label = 61; last_label <= 62; last_label++) {
        AUTO_BUFFER struct buffer wire = {0};
        buffer_add(&wire, SLICE_LITERAL(QUERY_HEADER));
        buffer_printf(&wire, "\77%063d\77%063d\77%063d%c%0*d", 0, 0, 0, (int)last_label, (int)last_label, 0);
        buffer_add(&wire, SLICE_LITERAL("\0" A_IN));
        struct dns_query query;
        assert_int_equal(dns_query_parse(buffer_slice(&wire), &query),
                         last_label == 61 ? DNS_PLAIN_QUERY : DNS_OTHER_QUERY);
        assert_int_equal(strlen(query.name), last_label == 61 ? DNS_MAX_NAME_LEN : 0);
    }
}

TEST(test_builds_alias_and_addresses)
{
    struct dns_query query;
    dns_query_parse(SLICE_LITERAL(EDNS_HEADER NAME A_IN OPT("\4\xd0", "\0")), &query);
    const struct ip_addr addresses[] = {ip_addr_loopback(AF_INET6), {4, {10, 0, 0, 7}}};
    struct dns_answer answer = {
        .authoritative = true, .ttl_seconds = 30, .alias = "web", .addresses = addresses, .address_count = 2};
    AUTO_BUFFER struct buffer out = {0};
    dns_response_build(&query, &answer, DNS_OVER_TCP, &out);

    struct slice in = buffer_slice(&out), message;
    assert_true(dns_take_tcp_message(&in, &message));
    assert_int_equal(in.len, 0);
    struct slice expected = SLICE_LITERAL("\x12\x34\x85\x80\0\1\0\2\0\0\0\1" NAME A_IN /* The header and question. */
                                          "\xc0\x0c\0\5\0\1\0\0\0\x1e\0\5\3web\0"      /* The alias, at 0x26. */
                                          "\xc0\x26\0\1\0\1\0\0\0\x1e\0\4\x0a\0\0\7" OPT("\4\xd0", "\0"));
    assert_int_equal(message.len, expected.len);
    assert_memory_equal(message.data, expected.data, expected.len);
}

TEST(test_truncates_to_the_transport)
{
    enum { COUNT = 5000, FIRST_RECORD = 26, RECORD_LEN = 16 };
    AUTO_FREE struct ip_addr *addresses = xcalloc(COUNT, sizeof(*addresses));
    for (size_t i = 0; i < COUNT; i++)
        addresses[i] = ip_addr_loopback(AF_INET);
    struct dns_answer answer = {.addresses = addresses, .address_count = COUNT};
    struct dns_query query;
    dns_query_parse(SLICE_LITERAL(QUERY_HEADER NAME A_IN), &query);

    AUTO_BUFFER struct buffer udp = {0}, tcp = {0};
    dns_response_build(&query, &answer, DNS_OVER_UDP, &udp);
    assert_int_equal(udp.len, FIRST_RECORD + 30 * RECORD_LEN);
    assert_int_equal(udp.data[2] & 2, 2);
    assert_int_equal(udp.data[7], 30);
    dns_response_build(&query, &answer, DNS_OVER_TCP, &tcp);
    assert_int_equal(tcp.len, 2 + FIRST_RECORD + 4094 * RECORD_LEN);
    assert_int_equal(tcp.data[4] & 2, 0);
}

TEST(test_incomplete_tcp_message_consumes_nothing)
{
    struct slice in = SLICE_LITERAL("\0\3ab"), message;
    assert_false(dns_take_tcp_message(&in, &message));
    assert_int_equal(in.len, 4);
}

TEST(test_damaged_queries_get_matching_responses)
{
    struct slice valid = SLICE_LITERAL(EDNS_HEADER NAME A_IN OPT("\4\xd0", "\0"));
    random_seed(1);
    for (int round = 0; round < 20000; round++) {
        size_t len = 1 + random_below(valid.len);
        AUTO_FREE uint8_t *wire = xmemdup(valid.data, len);
        wire[random_below(len)] = (uint8_t)random_u64();
        struct dns_query query, echoed;
        if (dns_query_parse(slice_of(wire, len), &query) == DNS_NOT_A_QUERY)
            continue;
        AUTO_BUFFER struct buffer out = {0};
        dns_response_build(&query, &(struct dns_answer){.rcode = DNS_RCODE_SERVFAIL}, DNS_OVER_UDP, &out);
        assert_int_equal(dns_query_parse(buffer_slice(&out), &echoed), DNS_NOT_A_QUERY);
        assert_int_equal(echoed.id, query.id);
        assert_in_range(out.len, 12, len); /* An error response never amplifies. */
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_classifies_messages),
        cmocka_unit_test(test_name_length_limit),
        cmocka_unit_test(test_builds_alias_and_addresses),
        cmocka_unit_test(test_truncates_to_the_transport),
        cmocka_unit_test(test_incomplete_tcp_message_consumes_nothing),
        cmocka_unit_test(test_damaged_queries_get_matching_responses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
