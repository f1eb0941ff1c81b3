#include "../isolation.h"

#include "base/fd.h"
#include "net/kernel/netlink.h"
#include "net/kernel/netns.h"

static struct ip_range range(const char *text)
{
    struct ip_range parsed = {0};
    assert_true(ip_range_parse(slice_of_text(text), &parsed));
    return parsed;
}

static void add_address(struct netlink *netlink, const char *link, const char *text)
{
    struct ip_range address = range(text);
    assert_ok(netlink_add_address(netlink, link, &address));
}

static bool has_address(struct netlink *netlink, const char *text)
{
    AUTO_VECTOR struct ip_list all = {0};
    struct ip_addr wanted = range(text).addr;
    assert_ok(netlink_list_addresses(netlink, &all));
    VECTOR_FOR_EACH (ip, &all) {
        if (ip_addr_equal(ip, &wanted))
            return true;
    }
    return false;
}

/* Connecting a datagram socket looks the route up, and sends nothing. */
static bool has_route(int netns_fd, const char *text, uint32_t mark)
{
    struct ip_port destination = ip_port_of(range(text).addr, 9);
    union socket_address address;
    socklen_t len = ip_port_to_socket(&destination, &address);
    AUTO_CLOSE int fd = netns_socket(netns_fd, address.any.sa_family, SOCK_DGRAM, 0);
    assert_return_code(setsockopt(fd, SOL_SOCKET, SO_MARK, &mark, sizeof(mark)), errno);
    return connect(fd, &address.any, len) == 0;
}

TEST(test_links_addresses_and_routes)
{
    skip_if_emulated();
    AUTO_CLOSE int pod = -1;
    AUTO_NETLINK struct netlink *outside = NULL, *inside = NULL;
    assert_ok(netns_create(&pod));
    assert_ok(netlink_open(NETNS_CURRENT, &outside));
    assert_ok(netlink_open(pod, &inside));
    assert_ok(netlink_add_veth(outside, &(struct veth){"veth", "eth0", pod}));
    assert_ok(netlink_set_link_up(inside, "eth0"));
    const struct route route = {.destination = range("10.9.0.7/16"), .gateway = range("10.0.0.1").addr};
    for (int again = 0; again < 2; again++) {
        add_address(inside, "eth0", "10.0.0.2/24");
        add_address(inside, "eth0", "fd00::2/64");
        assert_ok(netlink_add_route(inside, &route));
    }
    assert_true(has_address(inside, "10.0.0.2") && has_address(inside, "fd00::2"));
    assert_false(has_address(outside, "10.0.0.2"));
    assert_true(has_route(pod, "10.9.1.1", 0));
    for (int again = 0; again < 2; again++)
        assert_ok(netlink_delete_route(inside, &route));
    assert_false(has_route(pod, "10.9.1.1", 0));
    assert_fails(netlink_set_link_up(outside, "eth0"), "bring up link eth0: No such device");
    assert_fails(netlink_add_veth(outside, &(struct veth){"sixteen-bytes-xx", "eth1", pod}), "longer than 15 bytes");
}

TEST(test_a_rule_routes_just_its_mark)
{
    skip_if_emulated();
    static const char *const destinations[] = {"10.9.9.9", "fd09::9"};
    AUTO_CLOSE int pod = -1;
    AUTO_NETLINK struct netlink *netlink = NULL;
    assert_ok(netns_create(&pod));
    assert_ok(netlink_open(pod, &netlink));
    assert_ok(netlink_set_link_up(netlink, "lo"));
    add_address(netlink, "lo", "10.0.0.2"); /* A route is of no use without a source. */
    add_address(netlink, "lo", "fd00::2");
    for (size_t i = 0; i < ARRAY_LEN(destinations); i++) {
        int family = i == 0 ? AF_INET : AF_INET6;
        const struct route route = {.destination.addr = ip_addr_any(family), .link = "lo", .table = 300};
        const struct mark_rule rule = {family, 1000, 0x11, 0xff, 300};
        for (int again = 0; again < 2; again++) {
            assert_ok(netlink_add_route(netlink, &route));
            assert_ok(netlink_add_rule(netlink, &rule));
        }
        assert_true(has_route(pod, destinations[i], 0x711));
        assert_false(has_route(pod, destinations[i], 0x712));
        assert_ok(netlink_delete_rule(netlink, &rule));
        assert_false(has_route(pod, destinations[i], 0x711));
        assert_ok(netlink_delete_rule(netlink, &rule));
        assert_ok(netlink_add_rule(netlink, &rule));
        assert_ok(netlink_delete_route(netlink, &route));
        assert_false(has_route(pod, destinations[i], 0x711));
        assert_ok(netlink_delete_route(netlink, &route));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_links_addresses_and_routes),
        cmocka_unit_test(test_a_rule_routes_just_its_mark),
    };
    return cmocka_run_group_tests(tests, isolate, end_isolation);
}
