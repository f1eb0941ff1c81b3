#include "kube/api/access/url.h"

#include "base/address.h"
#include "base/base64.h"

#include <ctype.h>

struct url_parts {
    struct slice scheme, user, host, path;
    uint16_t port; /* Zero if there is none. */
};

static bool has_only(struct slice text, const char *punctuation)
{
    for (uint8_t byte; slice_take_u8(&text, &byte);) {
        if (!isalnum(byte) && !slice_contains(slice_of_text(punctuation), (char)byte))
            return false;
    }
    return true;
}

/* "host", "host:port", "[v6]" or "[v6]:port". */
static bool split_authority(struct slice authority, struct slice *ret_host, uint16_t *ret_port)
{
    struct ip_addr ip;
    struct slice bare = authority;
    *ret_port = 0;
    if (slice_take_prefix(&bare, "[") && slice_take_suffix(&bare, "]"))
        *ret_host = bare;
    else if (!slice_contains(authority, ':'))
        *ret_host = authority;
    else if (!host_port_split(authority, ret_host, ret_port))
        return false;
    return ip_addr_parse(*ret_host, &ip) || (ret_host->len > 0 && has_only(*ret_host, "-._"));
}

static bool split(const char *text, struct url_parts *ret)
{
    struct slice rest = slice_trim(slice_of_text(text)), after = rest, scheme, authority;
    *ret = (struct url_parts){0};
    if (slice_take_until(&after, ':', &scheme) && slice_take_prefix(&after, "//")) {
        ret->scheme = scheme;
        rest = after;
    }
    if (!slice_take_field(&rest, '/', &authority))
        return false;
    ret->path = rest;
    while (slice_take_suffix(&ret->path, "/")) {
    }
    /* The last @ counts, because people leave those in passwords unescaped. */
    struct slice host = authority, skipped;
    while (slice_take_until(&host, '@', &skipped))
        ret->user = slice_of(authority.data, authority.len - host.len - 1);
    return split_authority(host, &ret->host, &ret->port) && has_only(ret->path, "/-._~%:@+=,");
}

struct error *server_url_parse(struct arena *arena, const char *text, struct server_url *ret)
{
    struct url_parts parts;
    if (!split(text, &parts) || parts.user.len > 0)
        return error_new(EINVAL, "must read https://HOST[:PORT][/PATH]");
    if (parts.scheme.len > 0 && !slice_is_ignoring_case(parts.scheme, "https"))
        return error_new(EINVAL, "must start with https://, because the API server is reached only over TLS");
    *ret = (struct server_url){
        .host = arena_dup(arena, parts.host),
        .port = parts.port ? parts.port : 443,
        .path = parts.path.len > 0 ? arena_printf(arena, "/%.*s", SLICE_ARGS(parts.path)) : "",
    };
    return NULL;
}

const char *basic_authorization(struct arena *arena, struct slice user_and_password)
{
    AUTO_SECRET_BUFFER struct buffer value = {0};
    buffer_add_text(&value, "Basic ");
    base64_encode(&value, user_and_password);
    return arena_dup(arena, buffer_slice(&value));
}

static bool unescape(struct slice text, struct buffer *out)
{
    for (uint8_t byte; slice_take_u8(&text, &byte); buffer_add_byte(out, byte)) {
        struct slice hex;
        if (byte == '%' && !(slice_take(&text, 2, &hex) && text_parse_hex(hex, &byte, 1)))
            return false;
    }
    return true;
}

struct error *proxy_url_parse(struct arena *arena, const char *text, struct http_proxy *ret)
{
    struct url_parts parts;
    AUTO_SECRET_BUFFER struct buffer user = {0};
    if (!split(text, &parts) || !unescape(parts.user, &user))
        return error_new(EINVAL, "must read http://[USER:PASSWORD@]HOST[:PORT]");
    if (parts.scheme.len > 0 && !slice_is_ignoring_case(parts.scheme, "http"))
        return error_new(EINVAL, "must start with http://; proxies that speak TLS or SOCKS are not supported");
    if (user.len > 0 && !slice_contains(parts.user, ':'))
        buffer_add_byte(&user, ':');
    *ret = (struct http_proxy){
        .host = arena_dup(arena, parts.host),
        .port = parts.port ? parts.port : 80,
        .authorization = user.len > 0 ? basic_authorization(arena, buffer_slice(&user)) : NULL,
    };
    return NULL;
}

/* "example.com" covers that name and those below it; ".example.com" and "*.example.com", only those below. */
static bool domain_covers(struct slice domain, const char *host)
{
    bool only_below = slice_take_prefix(&domain, "*.") || slice_take_prefix(&domain, ".");
    struct slice name = slice_of_text(host), label;
    if (!only_below && slice_is_ignoring_case(domain, host))
        return true;
    AUTO_FREE char *parent = slice_dup(domain);
    while (slice_take_until(&name, '.', &label)) {
        if (slice_is_ignoring_case(name, parent))
            return true;
    }
    return false;
}

static bool entry_covers(struct slice entry, const struct server_url *server)
{
    struct slice host = entry;
    uint16_t port = server->port;
    struct ip_addr ip;
    struct ip_range range;
    if (!ip_range_parse(entry, &range) && slice_contains(entry, ':') && !host_port_split(entry, &host, &port))
        return false;
    if (port != server->port)
        return false;
    if (ip_addr_parse(slice_of_text(server->host), &ip))
        return ip_range_parse(host, &range) && ip_range_contains(&range, &ip);
    return domain_covers(host, server->host);
}

bool server_url_skips_proxy(const struct server_url *server, const char *no_proxy)
{
    struct slice host = slice_of_text(server->host), rest = slice_of_text(no_proxy), entry;
    struct ip_addr ip;
    if (slice_is_ignoring_case(host, "localhost") || (ip_addr_parse(host, &ip) && ip_addr_is_loopback(&ip)))
        return true;
    while (slice_take_field(&rest, ',', &entry)) {
        entry = slice_trim(entry);
        if (slice_is(entry, "*") || (entry.len > 0 && entry_covers(entry, server)))
            return true;
    }
    return false;
}

void url_add_escaped(struct buffer *out, const char *text)
{
    struct slice rest = slice_of_text(text);
    for (uint8_t byte; slice_take_u8(&rest, &byte);) {
        if (has_only(slice_of(&byte, 1), "-._~"))
            buffer_add_byte(out, byte);
        else
            buffer_printf(out, "%%%02X", byte);
    }
}

char *server_url_to_text(const struct server_url *url)
{
    AUTO_FREE char *authority = host_port_join(url->host, url->port);
    return xasprintf("https://%s%s", authority, url->path);
}
