#include "sandbox/plan/layout.h"

static struct ip_addr ipv4(uint8_t first, uint8_t second, uint32_t offset)
{
    struct ip_addr ip = {.len = 4};
    store_be(ip.bytes, 4, ((uint32_t)first << 24 | (uint32_t)second << 16) + offset);
    return ip;
}

static struct ip_addr ipv6(uint16_t second, uint16_t third, uint32_t subnet, uint32_t host)
{
    struct ip_addr ip = {.len = 16, .bytes = {0xfd}};
    store_be(ip.bytes + 2, 2, second);
    store_be(ip.bytes + 4, 2, third);
    store_be(ip.bytes + 6, 2, subnet);
    store_be(ip.bytes + 14, 2, host);
    return ip;
}

struct ip_addr layout_node_ip(int family, uint32_t node)
{
    return family == AF_INET ? ipv4(172, 18, node) : ipv6(0x172, 0x18, 0, node);
}

struct ip_addr layout_pod_ip(int family, uint32_t node, uint32_t host)
{
    return family == AF_INET ? ipv4(10, 244, node << 8 | host) : ipv6(0x10, 0x244, node, host);
}

struct ip_range layout_pod_range(int family, uint32_t node)
{
    return (struct ip_range){layout_pod_ip(family, node, 0), family == AF_INET ? 24 : 64};
}

struct ip_addr layout_service_ip(int family, uint32_t service)
{
    return family == AF_INET ? ipv4(10, 96, service) : ipv6(0x10, 0x96, 0, service);
}

bool layout_reserves(const struct ip_addr *ip, uint32_t node_count)
{
    int family = ip_addr_family(ip);
    const struct ip_addr fixed[] = {
        layout_node_ip(family, LAYOUT_ROUTER),
        layout_service_ip(family, LAYOUT_CONTROL_SERVICE),
        layout_service_ip(family, LAYOUT_DNS_SERVICE),
    };
    for (size_t i = 0; i < ARRAY_LEN(fixed); i++) {
        if (ip_addr_equal(ip, &fixed[i]))
            return true;
    }
    for (uint32_t node = 1; node <= node_count; node++) {
        struct ip_addr node_ip = layout_node_ip(family, node);
        struct ip_range pods = layout_pod_range(family, node);
        if (ip_addr_equal(ip, &node_ip) || ip_range_contains(&pods, ip))
            return true;
    }
    return false;
}
