#include "proxy/dns/pod.h"
#include "tests/unit/unit.h"

TEST(test_the_fallback_is_the_first_server_that_a_pod_can_reach)
{
    static const char *const cases[][2] = {
        {"search a b\nnameserver 10.96.0.10\nnameserver 10.0.0.2\n", "10.96.0.10"},
        {"#nameserver 10.0.0.1\r\nnameserver\t fd00::a # ours\r\n", "fd00::a"},
        {"nameserver 127.0.0.53\nnameserver fe80::1%eth0\nnameserver 10.0.0.3;x", "10.0.0.3"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct ip_addr found = dns_fallback_server(slice_of_text(cases[i][0]));
        assert_string_equal(ip_addr_to_text(&found).text, cases[i][1]);
    }
    assert_int_equal(dns_fallback_server(SLICE_LITERAL("nameserver ::1\nnameserver\n")).len, 0);
}

static bool has_metric(const struct dns_stats *stats, const char *text)
{
    AUTO_BUFFER struct buffer out = {0};
    dns_stats_write(stats, &out);
    return strstr(buffer_text(&out), text);
}

#define LABELS                                                                                                         \
    "{source_canonical_service=\"web\",source_canonical_revision=\"unknown\",request_query_type=\"a\","                \
    "request_protocol=\"udp\""

TEST(test_pods_of_one_source_share_series_that_go_with_the_last)
{
    struct dns_stats stats = {0};
    struct dns_source *one = dns_source_hold(&stats, "web", ""), *other = dns_source_hold(&stats, "web", "");
    dns_source_counts(one, DNS_TYPE_A, DNS_OVER_UDP)->relayed++;
    struct dns_counts *counts = dns_source_counts(other, DNS_TYPE_A, DNS_OVER_UDP);
    counts->relayed++;
    dns_counts_add_duration(counts, 1000);
    dns_counts_add_duration(counts, 6000000);
    dns_source_release(one);

    assert_true(has_metric(&stats, "istio_dns_upstream_requests_total" LABELS "} 2\n"));
    assert_true(has_metric(&stats, "_bucket" LABELS ",le=\"0.0005\"} 0\n"));
    assert_true(has_metric(&stats, "_bucket" LABELS ",le=\"0.001\"} 1\n"));
    assert_true(has_metric(&stats, "_bucket" LABELS ",le=\"5.0\"} 1\n"));
    assert_true(has_metric(&stats, "_bucket" LABELS ",le=\"+Inf\"} 2\n"));
    assert_true(has_metric(&stats, "_sum" LABELS "} 6.001000\n"));
    dns_source_release(other);
    assert_false(has_metric(&stats, "web"));
    dns_stats_done(&stats);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_fallback_is_the_first_server_that_a_pod_can_reach),
        cmocka_unit_test(test_pods_of_one_source_share_series_that_go_with_the_last),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
