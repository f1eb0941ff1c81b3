/* Istio's conventions for describing a service. */
#pragma once

#include "mesh/model.h"

/* `name` is a port's appProtocol or name, such as "http-admin". */
enum app_protocol app_protocol_of_port(const char *name, uint16_t number);

/* PreferClose and its like, in any case. Anything else gives the default. */
struct balancing balancing_for_distribution(const char *distribution);
struct balancing balancing_within_node(void);
