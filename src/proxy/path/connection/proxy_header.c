#include "proxy/path/connection/proxy_header.h"

enum {
    VERSION_2_PROXY = 0x21,
    FAMILY_UNSPECIFIED = 0x00,
    TCP_OVER_IPV4 = 0x11,
    TCP_OVER_IPV6 = 0x21,
    TLV_PEER_IDENTITY = 0xd0, /* Istio's, from the range for applications. */
};

void proxy_header_add(const struct ip_port *source, const struct ip_port *destination, const char *peer_identity,
                      struct buffer *out)
{
    AUTO_BUFFER struct buffer body = {0};
    uint8_t family = FAMILY_UNSPECIFIED; /* The protocol cannot mix families. */
    if (source->ip.len == destination->ip.len) {
        family = ip_addr_family(&source->ip) == AF_INET ? TCP_OVER_IPV4 : TCP_OVER_IPV6;
        buffer_add(&body, ip_addr_slice(&source->ip));
        buffer_add(&body, ip_addr_slice(&destination->ip));
        buffer_add_be(&body, 2, source->port);
        buffer_add_be(&body, 2, destination->port);
    }
    buffer_add_byte(&body, TLV_PEER_IDENTITY);
    buffer_add_be(&body, 2, strlen(peer_identity));
    buffer_add_text(&body, peer_identity);

    buffer_add(out, SLICE_LITERAL("\r\n\r\n\0\r\nQUIT\n"));
    buffer_add_byte(out, VERSION_2_PROXY);
    buffer_add_byte(out, family);
    buffer_add_be(out, 2, body.len);
    buffer_add(out, buffer_slice(&body));
}
