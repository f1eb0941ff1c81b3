/* The proxy's three HTTP ports: administration, metrics and readiness. A sidecar's second is its status port. */
#pragma once

#include "proxy/parts.h"

struct admin;

struct admin_listener {
    void (*on_quit)(void *context);    /* An operator asks for a drain. */
    void (*on_leaving)(void *context); /* A sidecar hears that its pod is ending. */
    void *context;
};

/* `parts` must outlive the result. */
struct error *admin_new(struct event_base *loop, const struct proxy_parts *parts, const struct admin_listener *listener,
                        struct admin **ret) MUST_USE;
void admin_free(struct admin *admin); /* Accepts NULL. */
