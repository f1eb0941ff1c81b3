#include "base/address.h"

#include "base/memory.h"

#include <arpa/inet.h>

bool ip_addr_from_bytes(struct slice bytes, struct ip_addr *ret)
{
    if (bytes.len != 4 && bytes.len != 16)
        return false;
    *ret = (struct ip_addr){.len = (uint8_t)bytes.len};
    memcpy(ret->bytes, bytes.data, bytes.len);
    return true;
}

bool ip_addr_parse(struct slice text, struct ip_addr *ret)
{
    char terminated[INET6_ADDRSTRLEN];
    struct ip_addr addr = {.len = slice_contains(text, ':') ? 16 : 4};
    if (!slice_copy_text(text, terminated, sizeof(terminated)) ||
        inet_pton(ip_addr_family(&addr), terminated, addr.bytes) != 1)
        return false;
    *ret = addr;
    return true;
}

/* Each connection prints several addresses, and the C library would do it through sprintf. */
static char *put_decimal(char *out, unsigned value)
{
    unsigned scale = 1;
    while (value / scale >= 10)
        scale *= 10;
    for (; scale > 0; scale /= 10)
        *out++ = (char)('0' + value / scale % 10);
    *out = '\0';
    return out;
}

static char *put_addr(char *out, const struct ip_addr *addr)
{
    if (addr->len == 16)
        return out + strlen(inet_ntop(AF_INET6, addr->bytes, out, INET6_ADDRSTRLEN));
    for (size_t i = 0; i < addr->len; i++)
        out = put_decimal(i > 0 ? stpcpy(out, ".") : out, addr->bytes[i]);
    return out;
}

struct address_text ip_addr_to_text(const struct ip_addr *addr)
{
    struct address_text out = {""};
    put_addr(out.text, addr);
    return out;
}

bool ip_addr_is_loopback(const struct ip_addr *addr)
{
    struct ip_addr v6 = ip_addr_loopback(AF_INET6);
    return addr->len == 4 ? addr->bytes[0] == 127 : ip_addr_equal(addr, &v6);
}

struct ip_addr ip_addr_any(int family)
{
    return (struct ip_addr){.len = family == AF_INET6 ? 16 : 4};
}

struct ip_addr ip_addr_loopback(int family)
{
    struct ip_addr addr = ip_addr_any(family);
    addr.bytes[0] = family == AF_INET6 ? 0 : 127;
    addr.bytes[addr.len - 1] = 1;
    return addr;
}

bool ip_range_parse(struct slice text, struct ip_range *ret)
{
    struct slice host = text;
    bool has_length = slice_take_until(&text, '/', &host);
    struct ip_addr addr;
    if (!ip_addr_parse(host, &addr))
        return false;
    uint64_t length = (uint64_t)addr.len * 8;
    if (has_length && !slice_parse_uint(text, length, &length))
        return false;
    *ret = (struct ip_range){addr, (uint8_t)length};
    return true;
}

struct address_text ip_range_to_text(const struct ip_range *range)
{
    struct address_text out = {""};
    put_decimal(stpcpy(put_addr(out.text, &range->addr), "/"), range->prefix_len);
    return out;
}

struct ip_range ip_range_masked(const struct ip_range *range)
{
    struct ip_range masked = *range;
    for (size_t i = range->prefix_len / 8; i < range->addr.len; i++)
        masked.addr.bytes[i] &= i * 8 < range->prefix_len ? (uint8_t)(0xff00 >> range->prefix_len % 8) : 0;
    return masked;
}

bool ip_range_contains(const struct ip_range *range, const struct ip_addr *addr)
{
    struct ip_range network = ip_range_masked(range);
    struct ip_range candidate = ip_range_masked(&(struct ip_range){*addr, range->prefix_len});
    return addr->len > 0 && ip_addr_equal(&network.addr, &candidate.addr);
}

bool port_parse(struct slice text, uint16_t *ret)
{
    uint64_t port;
    if (!slice_parse_uint(text, UINT16_MAX, &port) || port == 0)
        return false;
    *ret = (uint16_t)port;
    return true;
}

bool host_port_split(struct slice text, struct slice *ret_host, uint16_t *ret_port)
{
    struct slice host;
    bool split = slice_take_prefix(&text, "[") ? slice_take_until(&text, ']', &host) && slice_take_prefix(&text, ":")
                                               : slice_take_until(&text, ':', &host);
    if (!split || host.len == 0 || !port_parse(text, ret_port))
        return false;
    *ret_host = host;
    return true;
}

char *host_port_join(const char *host, uint16_t port)
{
    return strchr(host, ':') ? xasprintf("[%s]:%u", host, port) : xasprintf("%s:%u", host, port);
}

bool ip_port_parse(struct slice text, struct ip_port *ret)
{
    struct slice host;
    struct ip_port address = {0};
    if (!host_port_split(text, &host, &address.port) || !ip_addr_parse(host, &address.ip))
        return false;
    *ret = address;
    return true;
}

struct address_text ip_port_to_text(const struct ip_port *address)
{
    struct address_text out = {""};
    bool v6 = address->ip.len == 16;
    char *end = put_addr(stpcpy(out.text, v6 ? "[" : ""), &address->ip);
    put_decimal(stpcpy(end, v6 ? "]:" : ":"), address->port);
    return out;
}

bool ip_port_from_socket(const union socket_address *address, struct ip_port *ret)
{
    struct slice bytes;
    uint16_t port;
    if (address->any.sa_family == AF_INET) {
        bytes = slice_of(&address->v4.sin_addr, 4);
        port = address->v4.sin_port;
    } else if (address->any.sa_family == AF_INET6) {
        bytes = slice_of(&address->v6.sin6_addr, 16);
        if (IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr))
            slice_skip(&bytes, 12);
        port = address->v6.sin6_port;
    } else {
        return false;
    }
    *ret = (struct ip_port){.port = ntohs(port)};
    return ip_addr_from_bytes(bytes, &ret->ip);
}

socklen_t ip_port_to_socket(const struct ip_port *address, union socket_address *ret)
{
    memset(ret, 0, sizeof(*ret));
    if (address->ip.len == 16) {
        ret->v6.sin6_family = AF_INET6;
        ret->v6.sin6_port = htons(address->port);
        memcpy(&ret->v6.sin6_addr, address->ip.bytes, 16);
        return sizeof(ret->v6);
    }
    ret->v4.sin_family = AF_INET;
    ret->v4.sin_port = htons(address->port);
    memcpy(&ret->v4.sin_addr, address->ip.bytes, 4);
    return sizeof(ret->v4);
}
