#include "net/socket.h"

#include "base/fd.h"

#include <linux/netfilter_ipv4.h>

bool socket_set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof(value)) == 0;
}

bool socket_set_mark(int fd, uint32_t mark)
{
    return mark == 0 || socket_set_option(fd, SOL_SOCKET, SO_MARK, (int)mark);
}

struct ip_port socket_local_address(int fd)
{
    union socket_address raw = {0};
    struct ip_port local = {0};
    if (getsockname(fd, &raw.any, &(socklen_t){sizeof(raw)}) == 0)
        ip_port_from_socket(&raw, &local);
    return local;
}

struct ip_port socket_peer_address(int fd)
{
    union socket_address raw = {0};
    struct ip_port peer = {0};
    if (getpeername(fd, &raw.any, &(socklen_t){sizeof(raw)}) == 0)
        ip_port_from_socket(&raw, &peer);
    return peer;
}

/* The option has one number in both families. */
struct ip_port socket_original_destination(int fd, int family)
{
    union socket_address raw = {0};
    struct ip_port dialled = {0};
    if (getsockopt(fd, family == AF_INET6 ? SOL_IPV6 : SOL_IP, SO_ORIGINAL_DST, &raw, &(socklen_t){sizeof(raw)}) == 0)
        ip_port_from_socket(&raw, &dialled);
    return dialled;
}

struct error *connect_tcp(const struct ip_addr *from, const struct ip_port *to, int *ret_fd)
{
    union socket_address local, remote;
    socklen_t len = ip_port_to_socket(to, &remote);
    AUTO_CLOSE int fd = socket(ip_addr_family(&to->ip), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || (from && bind(fd, &local.any, ip_port_to_socket(&(struct ip_port){.ip = *from}, &local)) < 0) ||
        (connect(fd, &remote.any, len) < 0 && errno != EINPROGRESS))
        return error_from_errno(errno, "TCP");
    *ret_fd = take_fd(&fd);
    return NULL;
}
