/* Gateways and their classes: where a waypoint is, and whom and what it serves. A class that is read is consulted. */
#pragma once

#include "mesh/model.h"
#include "translate/cluster.h"

struct gateway_record;

extern const struct reader_of_kind gateway_reader, gateway_class_reader;

bool gateway_has_address(const struct gateway_record *gateway); /* Accepts NULL. */
struct gateway gateway_address(const struct translator *translator, const struct gateway_record *gateway);
struct application_tunnel gateway_tunnel(const struct translator *translator, const struct gateway_record *gateway);
/* `traffic` is "service" or "workload". */
bool gateway_carries(const struct translator *translator, const struct gateway_record *gateway, const char *traffic);
/* `user` is the namespace of what asks. */
bool gateway_admits(const struct translator *translator, const struct gateway_record *gateway, const char *user);

/* Whether it exists and has an address. */
bool waypoint_is_ready(const struct translator *translator, struct object_ref gateway);
/* The name of its controller, or NULL if there is no such class. */
const char *gateway_class_controller(const struct translator *translator, const char *name);
