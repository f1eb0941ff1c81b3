/* What a peer says of itself: baggage and Forwarded, and its identity in the PROXY header, which is only written. */
#include "fuzz.h"

#include "proxy/path/connection/proxy_header.h"
#include "proxy/path/telemetry/baggage.h"

static void check_proxy_header(struct slice input)
{
    struct ip_port source = {0}, destination = {0};
    CHECK(ip_addr_from_bytes(slice_of("0123456789abcdef", input.len & 1 ? 4 : 16), &source.ip));
    CHECK(ip_addr_from_bytes(slice_of("0123456789abcdef", input.len & 2 ? 4 : 16), &destination.ip));
    AUTO_FREE char *identity = slice_dup(slice_take_at_most(&input, 2 * KIB));
    AUTO_BUFFER struct buffer out = {0};
    proxy_header_add(&source, &destination, identity, &out);
    struct slice rest = buffer_slice(&out);
    uint16_t len;
    CHECK(slice_skip(&rest, 14) && slice_take_be16(&rest, &len) && len == rest.len && slice_ends_with(rest, identity));
}

void fuzz(struct slice input)
{
    AUTO(workload_release) const struct workload *workload = baggage_parse(input);
    if (workload) {
        AUTO_BUFFER struct buffer out = {0};
        baggage_add(workload, &out);
        CHECK(strcspn(buffer_text(&out), "\r\n") == out.len);
    }
    struct slice host = forwarded_host(input);
    CHECK(host.len == 0 || (host.data >= input.data && host.data + host.len <= input.data + input.len));
    check_proxy_header(input);
}
