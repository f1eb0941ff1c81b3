/* Looks up host names without blocking the loop, exactly as the C library does: /etc/hosts, then DNS. */
#pragma once

#include "base/address.h"
#include "base/error.h"

#include <event2/event.h>

enum { RESOLVER_MAX_ADDRESSES = 32 };

struct resolution;

/* Either `error` is set or there is at least one address. Both are borrowed for the call. */
typedef void resolution_callback(void *context, const struct error *error, const struct ip_addr *addresses,
                                 size_t count);

/* `host` may also be an IP address. `on_done` runs once, from the loop, and the handle is gone by then. */
struct resolution *resolution_start(struct event_base *loop, const char *host, resolution_callback *on_done,
                                    void *context) ALLOCATES;
void resolution_cancel(struct resolution *resolution); /* Accepts NULL. */
