/* Which of the Services and ServiceEntries that claim a host name has it. Each answer is consulted: see cluster.h. */
#pragma once

#include "translate/service/service.h"

void host_claim(struct translator *translator, struct service_host *host); /* Sets its resource. */
void host_withdraw(struct translator *translator, struct service_host *host);

/* Within a namespace, by the resource's name. May be NULL. */
const struct service_host *host_winner(const struct translator *translator, const char *key);
bool host_is_won(const struct translator *translator, const struct service_host *host);
/* Of the winners in all namespaces, the one that clients in the others get. */
bool host_is_canonical(const struct translator *translator, const struct service_host *host);

enum visibility service_visibility(const struct translator *translator, const struct service_record *service);
bool host_is_claimed_by_entry(const struct translator *translator, const char *hostname); /* In any namespace. */
/* The Service that has this cluster IP, or NULL. */
const struct service_record *cluster_ip_owner(const struct translator *translator, const struct ip_addr *ip);
/* The Service whose cluster IP is among the addresses of an entry's host, or NULL. */
const struct service_record *host_address_owner(const struct translator *translator, const struct service_host *host);
