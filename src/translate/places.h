/* Namespaces and Nodes. They give no resource of their own, but lend settings to those that are in them. */
#pragma once

#include "mesh/model.h"
#include "translate/cluster.h"

#define TRAFFIC_DISTRIBUTION_ANNOTATION "networking.istio.io/traffic-distribution"

struct waypoint_wish;

extern const struct reader_of_kind namespace_reader, node_reader;

/* These give empty strings for what is not known. */
const char *local_network(const struct translator *translator);
const char *namespace_traffic_distribution(const struct translator *translator, const char *namespace);
struct locality node_locality(const struct translator *translator, const char *node);
/* And these NULL. */
const json_t *namespace_labels(const struct translator *translator, const char *namespace);
const struct waypoint_wish *namespace_waypoint(const struct translator *translator, const char *namespace);

/* Notes a value of the annotation that means nothing. */
void note_unknown_distribution(struct record *record, const json_t *object);
