#include "../isolation.h"

#include "agent/pods/network.h"
#include "base/fd.h"

static const struct network_finder finder = {.directory = "pods", .host_root = "/proc/self"};

static struct error *describe(const struct network_finder *with, int netns_fd, const char *ip, struct pod_network **ret)
{
    AUTO_FREE char *path = xasprintf("/fd/%d", netns_fd);
    AUTO_JSON json_t *request = json_pack("{s:s, s:s, s:[s]}", "container", "c1", "netns", path, "ips", ip);
    return pod_network_from_request(with, request, ret);
}

TEST(test_a_saved_network_is_found_again_but_not_its_successor)
{
    skip_if_emulated();
    AUTO_CLOSE int netns = -1, successor = -1, opened = -1;
    AUTO_NETLINK struct netlink *netlink = NULL;
    AUTO_POD_NETWORK struct pod_network *network = NULL, *loaded = NULL;
    assert_ok(netns_create(&netns));
    assert_ok(describe(&finder, netns, "127.0.0.1", &network));
    network->captured = true;
    assert_ok(pod_network_save(&finder, "uid-1", network));
    assert_ok(pod_network_load(&finder, "uid-1", &loaded));
    assert_true(loaded->captured);
    assert_string_equal(loaded->container_id, "c1");
    assert_fails(pod_network_open(&finder, loaded, &opened), "has none of the pod's addresses");
    assert_ok(netlink_open(netns, &netlink));
    assert_ok(netlink_set_link_up(netlink, "lo"));
    assert_ok(pod_network_open(&finder, loaded, &opened));
    assert_ok(netns_create(&successor));
    assert_int_equal(dup2(successor, netns), netns);
    assert_fails(pod_network_open(&finder, loaded, &opened), "is no longer the pod's network namespace");
}

TEST(test_requests_that_are_refused)
{
    skip_if_emulated();
    AUTO_CLOSE int netns = -1;
    struct network_finder on_host = finder;
    struct pod_network *network = NULL;
    assert_ok(netns_create(&netns));
    assert_ok(netns_identify(netns, &on_host.host));
    assert_fails(describe(&on_host, netns, "10.0.0.2", &network), "the node's own network namespace");
    assert_fails(describe(&finder, netns, "10.0.0", &network), "ips[0] is not an IP address");
    assert_fails(pod_network_from_request(&finder, NULL, &network), "is not absolute");
    assert_null(network);
}

TEST(test_files_are_checked_and_forgotten)
{
    AUTO_POD_NETWORK struct pod_network *loaded = NULL;
    const struct pod_network network = {.container_id = (char *)"c", .path = (char *)"/n"};
    AUTO_MAP struct map wanted = {0};
    map_put_text(&wanted, "kept", &wanted);
    assert_fails(pod_network_save(&finder, "../outside", &network), "is not a UID");
    assert_ok(pod_network_save(&finder, "kept", &network));
    assert_ok(file_replace("pods/broken.json", SLICE_LITERAL("{"), 0600, FILE_VOLATILE));
    assert_fails(pod_network_load(&finder, "broken", &loaded), "pods/broken.json: ");
    pod_network_forget_others(&finder, &wanted);
    assert_fails(pod_network_load(&finder, "broken", &loaded), "No such file");
    assert_ok(pod_network_load(&finder, "kept", &loaded));
    pod_network_forget(&finder, "kept");
    assert_fails(pod_network_load(&finder, "kept", &loaded), "No such file");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_saved_network_is_found_again_but_not_its_successor),
        cmocka_unit_test(test_requests_that_are_refused),
        cmocka_unit_test(test_files_are_checked_and_forgotten),
    };
    return cmocka_run_group_tests(tests, isolate, end_isolation);
}
