/* The proxy's three HTTP ports: administration, metrics and readiness. */
#pragma once

#include "proxy/parts.h"

struct admin;

/* `parts` must outlive the result. `on_quit` runs when an operator asks for a drain. */
struct error *admin_new(struct event_base *loop, const struct proxy_parts *parts, void (*on_quit)(void *context),
                        void *context, struct admin **ret) MUST_USE;
void admin_free(struct admin *admin); /* Accepts NULL. */
