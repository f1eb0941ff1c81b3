#include "translate/service/traits.h"

enum app_protocol app_protocol_of_port(const char *name, uint16_t number)
{
    static const struct {
        const char *name;
        enum app_protocol protocol;
    } known[] = {
        {"http", APP_PROTOCOL_HTTP11},
        {"http2", APP_PROTOCOL_HTTP2},
        {"grpc", APP_PROTOCOL_GRPC},
        {"tcp", APP_PROTOCOL_TCP},
        {"tls", APP_PROTOCOL_TLS},
        {"https", APP_PROTOCOL_TLS},
        {"kubernetes.io/h2c", APP_PROTOCOL_HTTP2},
        {"kubernetes.io/ws", APP_PROTOCOL_HTTP11},
        {"kubernetes.io/wss", APP_PROTOCOL_TLS},
        /* Known, so that the number does not decide, but without a value on the wire. */
        {"grpc-web", APP_PROTOCOL_UNKNOWN},
        {"mongo", APP_PROTOCOL_UNKNOWN},
        {"mysql", APP_PROTOCOL_UNKNOWN},
        {"redis", APP_PROTOCOL_UNKNOWN},
        {"udp", APP_PROTOCOL_UNKNOWN},
    };
    /* Backwards, so that "grpc-web" is tried before "grpc". */
    for (size_t i = ARRAY_LEN(known); i-- > 0;) {
        struct slice suffix = slice_of_text(name), prefix = slice_take_at_most(&suffix, strlen(known[i].name));
        if (slice_is_ignoring_case(prefix, known[i].name) && (suffix.len == 0 || slice_starts_with(suffix, "-")))
            return known[i].protocol;
    }
    /* SMTP, DNS, MySQL and MongoDB, whose protocols cannot be told from the client's first bytes. */
    return number == 25 || number == 53 || number == 3306 || number == 27017 ? APP_PROTOCOL_TCP : APP_PROTOCOL_UNKNOWN;
}

struct balancing balancing_for_distribution(const char *distribution)
{
    static const enum balancing_scope zone[] = {SCOPE_NETWORK, SCOPE_REGION, SCOPE_ZONE};
    static const enum balancing_scope node[] = {SCOPE_NETWORK, SCOPE_REGION, SCOPE_ZONE, SCOPE_SUBZONE, SCOPE_NODE};
    struct slice name = slice_of_text(distribution);
    if (slice_is_ignoring_case(name, "PreferClose") || slice_is_ignoring_case(name, "PreferSameZone"))
        return (struct balancing){BALANCING_FAILOVER, .preferences = zone, .preference_count = ARRAY_LEN(zone)};
    if (slice_is_ignoring_case(name, "PreferSameNode"))
        return (struct balancing){BALANCING_FAILOVER, .preferences = node, .preference_count = ARRAY_LEN(node)};
    return (struct balancing){0};
}

struct balancing balancing_within_node(void)
{
    static const enum balancing_scope node[] = {SCOPE_NODE};
    return (struct balancing){BALANCING_STRICT, .preferences = node, .preference_count = ARRAY_LEN(node)};
}
