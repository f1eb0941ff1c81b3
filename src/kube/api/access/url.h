/* The URLs of API servers and of proxies. Pure. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "base/text.h"
#include "net/http_proxy.h"

struct server_url {
    const char *host;
    uint16_t port;
    const char *path; /* Put before each request's: "" or "/clusters/shop". */
};

/* Results live in `arena`. Errors do not repeat the text, which may hold a password. */
struct error *server_url_parse(struct arena *arena, const char *text, struct server_url *ret) MUST_USE;
struct error *proxy_url_parse(struct arena *arena, const char *text, struct http_proxy *ret) MUST_USE;
char *server_url_to_text(const struct server_url *url) ALLOCATES;

/* Whether the server is reached directly, given the value of NO_PROXY. The rules are Go's, and so kubectl's. */
bool server_url_skips_proxy(const struct server_url *server, const char *no_proxy);

/* Appends `text` so that it is one segment of a path, or one value in a query. */
void url_add_escaped(struct buffer *out, const char *text);
/* The value of an Authorization header for "user:password". */
const char *basic_authorization(struct arena *arena, struct slice user_and_password);
