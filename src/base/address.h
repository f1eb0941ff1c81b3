/* IP addresses, ranges and socket addresses as plain values. Unused bytes are zero and there is no padding, so
 * each can serve as a map key. */
#pragma once

#include "base/slice.h"

#include <netinet/in.h>

struct ip_addr {
    uint8_t len; /* 4, 16, or 0 for no address. */
    uint8_t bytes[16];
};

struct ip_range {
    struct ip_addr addr; /* May have bits set beyond the prefix. */
    uint8_t prefix_len;
};

struct ip_port {
    struct ip_addr ip;
    uint8_t zero;
    uint16_t port;
};

/* Returned by value, so that `ip_addr_to_text(&ip).text` can be an argument to printf. */
struct address_text {
    char text[INET6_ADDRSTRLEN + sizeof("[]:65535")];
};

union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

bool ip_addr_parse(struct slice text, struct ip_addr *ret);
bool ip_addr_from_bytes(struct slice bytes, struct ip_addr *ret);
struct address_text ip_addr_to_text(const struct ip_addr *addr);
bool ip_addr_is_loopback(const struct ip_addr *addr);
struct ip_addr ip_addr_any(int family);
struct ip_addr ip_addr_loopback(int family);

static inline struct slice ip_addr_slice(const struct ip_addr *addr)
{
    return slice_of(addr->bytes, addr->len);
}

static inline bool ip_addr_equal(const struct ip_addr *a, const struct ip_addr *b)
{
    return memcmp(a, b, sizeof(*a)) == 0;
}

static inline int ip_addr_family(const struct ip_addr *addr)
{
    return addr->len == 16 ? AF_INET6 : AF_INET;
}

/* "10.0.0.0/8", or a bare address, which gets the full length. */
bool ip_range_parse(struct slice text, struct ip_range *ret);
struct address_text ip_range_to_text(const struct ip_range *range);
/* Families never cross. */
bool ip_range_contains(const struct ip_range *range, const struct ip_addr *addr);
/* The same range with the bits beyond its prefix cleared. */
struct ip_range ip_range_masked(const struct ip_range *range);

/* 1 to 65535. */
bool port_parse(struct slice text, uint16_t *ret);
/* Splits "host:port" or "[host]:port". The host is not empty, and is otherwise unchecked. */
bool host_port_split(struct slice text, struct slice *ret_host, uint16_t *ret_port);
char *host_port_join(const char *host, uint16_t port) MUST_USE; /* The caller frees it. */

/* "10.0.0.1:80" or "[::1]:80". */
bool ip_port_parse(struct slice text, struct ip_port *ret);
struct address_text ip_port_to_text(const struct ip_port *address);
/* An IPv4-mapped address becomes IPv4. Fails for other families. */
bool ip_port_from_socket(const union socket_address *address, struct ip_port *ret);
socklen_t ip_port_to_socket(const struct ip_port *address, union socket_address *ret);

static inline struct ip_port ip_port_of(struct ip_addr ip, uint16_t port)
{
    return (struct ip_port){.ip = ip, .port = port};
}

static inline bool ip_port_equal(const struct ip_port *a, const struct ip_port *b)
{
    return a->port == b->port && ip_addr_equal(&a->ip, &b->ip);
}
