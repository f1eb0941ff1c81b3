/* Keeps one nft script loaded on every node. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

struct event_base;
struct service_rules;

struct service_rules *service_rules_new(struct event_base *loop) ALLOCATES;
void service_rules_free(struct service_rules *rules); /* Accepts NULL. */
/* The descriptor is borrowed. */
void service_rules_add_node(struct service_rules *rules, int netns_fd);

/* Begins to load `script` everywhere, unless it is there already. No other may be loading. */
void service_rules_load(struct service_rules *rules, struct slice script);
bool service_rules_are_loading(const struct service_rules *rules);
/* Why the latest script was not loaded, or NULL. Borrowed. */
const struct error *service_rules_failure(const struct service_rules *rules);
