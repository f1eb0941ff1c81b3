/* The node's own table, which lets the kubelet's probes reach captured pods. A new address is only added. Any other
 * change writes it whole, from the entries that exist, so an address that passes between pods needs no care. */
#pragma once

#include "agent/capture/rules.h"
#include "base/list.h"

struct event_base;
struct probes;

/* Part of its owner, and zeroed at first. */
struct probe_entry {
    struct list link;
    struct ip_list ips;
    uint64_t revision;
};

/* `settings` is borrowed. `tried` is called after each attempt to write; failures are logged and retried. */
struct probes *probes_new(struct event_base *loop, const struct rule_settings *settings, void (*tried)(void *context),
                          void *context) ALLOCATES;
void probes_free(struct probes *probes); /* Leaves the table for the next agent. Accepts NULL. */
/* Writes nothing more. */
void probes_stop(struct probes *probes);
/* Nothing is written before this, so that a restart never empties the table. */
void probes_start(struct probes *probes);

enum probes_health { PROBES_UNTRIED, PROBES_WORKING, PROBES_FAILING };
/* How the last attempt to write the table went. */
enum probes_health probes_health(const struct probes *probes);

/* Copies `ips`. An entry must be set to NULL or to no addresses before it goes. */
void probes_set(struct probes *probes, struct probe_entry *entry, const struct ip_list *ips);
bool probes_have_written(const struct probes *probes, const struct probe_entry *entry);

/* Returns true if the table is not as it was written, and then writes it again. */
bool probes_audit(struct probes *probes);
