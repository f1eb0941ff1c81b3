/* What the rules do to traffic is in tests/e2e/test_agent_rules.py. */
#include "../isolation.h"

#include "agent/capture/rules.h"
#include "base/fd.h"
#include "net/kernel/capture.h"
#include "net/kernel/netns.h"
#include "net/kernel/nft.h"
#include "net/kernel/nftables.h"

#include <linux/netfilter.h>

static const struct rule_settings defaults = {
    .ipv6 = true, .dns_capture = true, .probe_v4 = {4, {169, 254, 7, 127}}, .probe_v6 = {16, {0xfd, 0x16}}};

static struct error *read_annotation(const char *name, const char *value, struct pod_options *ret)
{
    AUTO_JSON json_t *pod = json_pack("{s:{s:{s:s}}}", "metadata", "annotations", name, value);
    return pod_options_read(&defaults, pod, ret);
}

TEST(test_only_a_boolean_overrides_the_default)
{
    struct pod_options options;
    assert_ok(read_annotation("ambient.istio.io/dns-capture", "False", &options));
    assert_false(options.dns_capture);
    assert_fails(read_annotation("ambient.istio.io/dns-capture", "no", &options), "\"no\" is not true or false");
    assert_true(options.dns_capture);
    assert_ok(read_annotation("ambient.istio.io/bypass-inbound-capture", "1", &options));
    assert_true(options.bypass_inbound);
    assert_fails(read_annotation("ambient.istio.io/bypass-inbound-capture", "yes", &options), "is not true or false");
    assert_false(options.bypass_inbound);
}

TEST(test_an_annotation_cannot_add_to_a_script)
{
    static const char *const names[] = {"a\" accept #", "a\nflush", "eth*", "$x", "a\\", "sixteen-bytes-xx"};
    struct pod_options options;
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        AUTO_FREE char *value = xasprintf(" br-0 ,,%s, docker0", names[i]);
        assert_fails(read_annotation("istio.io/reroute-virtual-interfaces", value, &options), "is left out");
        assert_int_equal(options.virtual_interface_count, 2);
        assert_string_equal(options.virtual_interfaces[0], "br-0");
        assert_string_equal(options.virtual_interfaces[1], "docker0");
    }
    AUTO_BUFFER struct buffer many = {0};
    for (int i = 0; i <= MAX_VIRTUAL_INTERFACES; i++)
        buffer_printf(&many, "tap%d,", i);
    assert_fails(read_annotation("istio.io/reroute-virtual-interfaces", buffer_text(&many), &options), "the first 32");
    assert_int_equal(options.virtual_interface_count, MAX_VIRTUAL_INTERFACES);
}

TEST(test_only_a_sound_exclusion_is_taken)
{
    static const struct {
        const char *name, *value, *fault;
        size_t taken;
    } cases[] = {
        {"excludeInboundPorts", "80, 15006,81", "\"15006\" is a port of the proxy", 2},
        {"excludeInboundPorts", "*", "\"*\" is not a port", 0},
        {"excludeOutboundPorts", "0,65536,1-9,53 } accept,65535", "excludeOutboundPorts: \"0\" is not a port", 1},
        {"excludeOutboundIPRanges", "10.1.2.3/8,fd00::1,10.0.0.0/33,*", "\"10.0.0.0/33\" is not an address", 2},
        {"includeOutboundIPRanges", "10.0.0.0/8", "no effect on an ambient pod", 0},
    };
    struct pod_options options;
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_FREE char *name = xasprintf("traffic.sidecar.istio.io/%s", cases[i].name);
        assert_fails(read_annotation(name, cases[i].value, &options), cases[i].fault);
        assert_int_equal(options.inbound.count + options.outbound.count + options.range_count, cases[i].taken);
    }
    assert_ok(read_annotation("traffic.sidecar.istio.io/includeInboundPorts", "*", &options));
    AUTO_BUFFER struct buffer many = {0};
    for (int port = 1; port <= MAX_EXCLUSIONS + 1; port++)
        buffer_printf(&many, "%d,", port);
    assert_fails(read_annotation("traffic.sidecar.istio.io/excludeOutboundPorts", buffer_text(&many), &options),
                 "the first 128");
}

TEST(test_the_kernel_takes_each_script_over_the_last)
{
    struct ip_addr ips[] = {{4, {10, 0, 0, 2}}, {4, {10, 0, 0, 2}}, {16, {0xfd, 1}}};
    for (size_t bits = 0; bits < 8; bits++) {
        struct rule_settings settings = defaults;
        settings.ipv6 = bits & 1;
        const struct pod_options options = {
            .inbound = {2, {80, 80}},
            .outbound = {1, {53}},
            .dns_capture = bits & 2,
            .bypass_inbound = bits & 4,
            .virtual_interface_count = 1,
            .virtual_interfaces = {"a_.-+@=z"},
            .range_count = 3,
            .ranges = {{{4, {0}}, 0}, {{4, {10}}, 8}, {{16, {0xfd}}, 128}},
        };
        static const enum rule_set sets[] = {RULES_CAPTURE, RULES_DRAIN, RULES_NONE, RULES_NONE, RULES_CAPTURE};
        for (size_t i = 0; i < ARRAY_LEN(sets); i++) {
            AUTO_BUFFER struct buffer script = {0};
            rules_write_pod(&script, sets[i], &settings, &options, i == 1);
            assert_ok(nft_run(NETNS_CURRENT, buffer_slice(&script)));
            assert_true(settings.ipv6 || !strstr(buffer_text(&script), "ip6"));
        }
        AUTO_BUFFER struct buffer script = {0};
        rules_write_node(&script, &settings, &(struct ip_list){ips, bits % (ARRAY_LEN(ips) + 1), 0});
        assert_ok(capture_prepare_node(NETNS_CURRENT, settings.ipv6));
        assert_ok(nft_run(NETNS_CURRENT, buffer_slice(&script)));
    }
}

static bool has_user_data(int netns_fd, const char *set)
{
    AUTO_NFTABLES struct nftables *nftables = NULL;
    bool found = false;
    assert_ok(nftables_open(netns_fd, &nftables));
    assert_ok(nftables_set_has_user_data(nftables, (struct nft_table){NFPROTO_INET, NODE_TABLE_NAME}, set, &found));
    return found;
}

TEST(test_the_nodes_sets_hold_nothing_that_an_older_nft_could_misread)
{
    skip_if_emulated();
    AUTO_CLOSE int node = -1;
    assert_ok(netns_create(&node));
    assert_ok(nft_run(node, SLICE_LITERAL("table inet lateen_node { set pods_v6 { type ipv6_addr; }; }\n")));
    assert_true(has_user_data(node, "pods_v6"));

    struct rule_settings settings = defaults;
    settings.ipv6 = true;
    AUTO_BUFFER struct buffer script = {0};
    rules_write_node(&script, &settings, &(struct ip_list){&(struct ip_addr){4, {10, 0, 0, 2}}, 1, 0});
    assert_null(strstr(buffer_text(&script), "add set"));
    assert_ok(capture_prepare_node(node, true));
    assert_ok(nft_run(node, buffer_slice(&script)));
    assert_false(has_user_data(node, "pods_v4") || has_user_data(node, "pods_v6"));

    assert_ok(capture_prepare_node(node, true));
    assert_ok(nft_run(node, SLICE_LITERAL("delete element inet lateen_node pods_v4 { 10.0.0.2 }\n")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_a_boolean_overrides_the_default),
        cmocka_unit_test(test_an_annotation_cannot_add_to_a_script),
        cmocka_unit_test(test_only_a_sound_exclusion_is_taken),
        cmocka_unit_test(test_the_kernel_takes_each_script_over_the_last),
        cmocka_unit_test(test_the_nodes_sets_hold_nothing_that_an_older_nft_could_misread),
    };
    return cmocka_run_group_tests(tests, isolate, end_isolation);
}
