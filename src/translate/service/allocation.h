/* Addresses for the hosts of a ServiceEntry that lists none. The leader writes them into the entry's status, and every
 * replica, the leader too, takes them from there alone. */
#pragma once

#include "translate/service/service.h"

struct address_claim;

struct allocation {
    bool is_wanted;
    bool covers_wildcards;
    bool is_awaited;              /* Some host has no address yet. */
    struct address_claim *claims; /* To the addresses in its spec, or else to those in its status. */
    uint32_t claim_count;
    uint32_t stored_count; /* Of items in its status, good or bad. */
};

/* Needs the service's hosts and their addresses from the spec, and gives them those from the status. */
void allocation_read(const struct translator *translator, struct service_record *service, const json_t *object,
                     struct allocation *ret);
void allocation_claim(struct translator *translator, struct allocation *allocation);
void allocation_withdraw(struct translator *translator, struct allocation *allocation);
bool allocation_is_for(const struct allocation *allocation, const struct service_host *host);

struct service_entry;

/* What the entry's status.addresses should be, or NULL if that is what they are. New addresses count as used. */
json_t *allocation_plan(struct translator *translator, const struct service_entry *entry, struct text_list *warnings);
