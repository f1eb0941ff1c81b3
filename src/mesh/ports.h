/* The numbers on which the capture rules and the proxy agree. They are Istio's, so that either can be swapped. */
#pragma once

#include "base/address.h"

enum {
    MESH_PORT_OUTBOUND = 15001,
    MESH_PORT_INBOUND_PLAINTEXT = 15006,
    MESH_PORT_HBONE = 15008,
    MESH_PORT_DNS = 15053,
};

enum {
    MESH_PACKET_MARK = 0x539,     /* On the proxy's own sockets, whose packets are not captured. */
    MESH_CONNECTION_MARK = 0x111, /* On the proxy's deliveries, so that the application's replies find it. */
    MESH_MARK_MASK = 0xfff,
};

/* Delivering to one of the proxy's own listeners would make a loop. */
static inline bool mesh_port_is_reserved(uint16_t port)
{
    return port == MESH_PORT_OUTBOUND || port == MESH_PORT_INBOUND_PLAINTEXT || port == MESH_PORT_HBONE;
}

/* 127.0.0.6 or ::6. A sidecar's rules let its connections from there reach the application. */
static inline struct ip_addr mesh_sidecar_source(int family)
{
    struct ip_addr source = ip_addr_loopback(family);
    source.bytes[source.len - 1] = 6;
    return source;
}
