#include "../isolation.h"

#include "base/fd.h"
#include "net/kernel/netns.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

static struct netns_id id_of(int fd)
{
    struct netns_id id = {0};
    assert_ok(netns_identify(fd, &id));
    return id;
}

TEST(test_a_visit_ends_at_home)
{
    skip_if_emulated();
    struct netns_id home = id_of(NETNS_CURRENT);
    AUTO_CLOSE int other = -1;
    assert_ok(netns_create(&other));
    assert_true(netns_id_equal(id_of(NETNS_CURRENT), home));
    assert_false(netns_id_equal(id_of(other), home));
    assert_ok(netns_enter(other));
    assert_true(netns_id_equal(id_of(NETNS_CURRENT), id_of(other)));
    errno = EDOM;
    netns_leave();
    assert_int_equal(errno, EDOM);
    assert_true(netns_id_equal(id_of(NETNS_CURRENT), home));
}

TEST(test_a_socket_belongs_where_it_was_made)
{
    skip_if_emulated();
    AUTO_CLOSE int other = -1;
    assert_ok(netns_create(&other));
    AUTO_CLOSE int made = netns_socket(other, AF_INET, SOCK_STREAM, 0), owner = ioctl(made, SIOCGSKNS);
    assert_true(netns_id_equal(id_of(owner), id_of(other)));
    assert_int_equal(fcntl(made, F_GETFD), FD_CLOEXEC);
    assert_int_equal(netns_socket(other, AF_INET, SOCK_STREAM, IPPROTO_UDP), -1);
    assert_int_equal(errno, EPROTONOSUPPORT);
    assert_false(netns_id_equal(id_of(NETNS_CURRENT), id_of(other)));
}

TEST(test_only_a_network_namespace_opens)
{
    int fd = -1;
    assert_ok(file_replace("unmounted", SLICE_LITERAL(""), 0600, FILE_VOLATILE));
    assert_return_code(mkfifo("fifo", 0600), errno);
    assert_fails(netns_open("unmounted", &fd, NULL), "unmounted is not a network namespace");
    assert_fails(netns_open("fifo", &fd, NULL), "fifo is not a network namespace");
    assert_fails(netns_open("/proc/self/ns/user", &fd, NULL), "is not a network namespace");
    assert_fails(netns_open("absent", &fd, NULL), "open absent: No such file");
    assert_int_equal(fd, -1);
}

TEST(test_a_closed_descriptor_does_not_mean_home)
{
    skip_if_emulated();
    int closed = -1;
    assert_ok(netns_create(&closed));
    close_fd(&closed);
    assert_fails(netns_enter(closed), "Bad file descriptor");
    assert_fails(netns_identify(closed, &(struct netns_id){0}), "Bad file descriptor");
    assert_int_equal(netns_socket(closed, AF_INET, SOCK_STREAM, 0), -1);
    AUTO_CLOSE int at_home = netns_socket(NETNS_CURRENT, AF_INET, SOCK_STREAM, 0);
    assert_return_code(at_home, errno);
}

TEST(test_a_sysctl_changes_one_namespace)
{
    skip_if_emulated();
    AUTO_CLOSE int other = -1;
    AUTO_BUFFER struct buffer values = {0};
    assert_ok(netns_create(&other));
    assert_ok(netns_set_sysctl(NETNS_CURRENT, "net/ipv4/ip_default_ttl", "11"));
    assert_ok(netns_set_sysctl(other, "net/ipv4/ip_default_ttl", "22"));
    assert_ok(file_read("/proc/sys/net/ipv4/ip_default_ttl", KIB, &values));
    assert_ok(netns_enter(other));
    assert_ok(file_read("/proc/sys/net/ipv4/ip_default_ttl", KIB, &values));
    netns_leave();
    assert_string_equal(buffer_text(&values), "11\n22\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_visit_ends_at_home),
        cmocka_unit_test(test_a_socket_belongs_where_it_was_made),
        cmocka_unit_test(test_only_a_network_namespace_opens),
        cmocka_unit_test(test_a_closed_descriptor_does_not_mean_home),
        cmocka_unit_test(test_a_sysctl_changes_one_namespace),
    };
    return cmocka_run_group_tests(tests, isolate, end_isolation);
}
