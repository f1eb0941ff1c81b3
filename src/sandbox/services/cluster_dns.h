/* Cluster DNS, over UDP and TCP. It has nobody to forward to, so a name that it does not hold does not exist. */
#pragma once

#include "base/address.h"
#include "base/json.h"

struct cluster_dns;
struct event_base;

struct error *cluster_dns_new(struct event_base *loop, struct ip_addr ip, struct cluster_dns **ret) MUST_USE;
void cluster_dns_free(struct cluster_dns *server); /* Accepts NULL. */
/* Takes the reference to a result of discovery_names. */
void cluster_dns_set_names(struct cluster_dns *server, json_t *names);
