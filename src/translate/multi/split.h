/* Split horizon: all the members that a global service has on another network are sent as one workload, behind that
 * network's gateway. They are counted as they come and go, so that one pod's change does not cost as much as all. */
#pragma once

#include "mesh/model.h"
#include "translate/cluster.h"

/* Of a remote cluster's workload, with +1 when it comes and -1 when it goes. */
void split_count(struct translator *translator, const struct workload *member, int change);
/* Before a flush: names each such workload after the gateway that its network now has. */
void split_settle(struct translator *translator);
void split_touch_all(struct translator *translator);

struct identities VECTOR_BODY(const char *);
/* Appends those of the service's members on other networks. Consulted. */
void split_add_identities(const struct translator *translator, const char *service_key, struct identities *out);
