/* The headers by which the ends of a stream describe themselves. They feed telemetry, and never a decision. */
#pragma once

#include "base/buffer.h"
#include "mesh/model.h"

void baggage_add(const struct workload *workload, struct buffer *out);
/* A sealed workload with what the header says, or NULL if it says nothing. */
const struct workload *baggage_parse(struct slice header) MUST_USE;

/* `service` may be NULL. */
void forwarded_add(const struct ip_port *client, const struct service *service, struct buffer *out);
/* Empty if there is none. */
struct slice forwarded_host(struct slice header);

void traceparent_add(struct buffer *out);
