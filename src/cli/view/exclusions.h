/* The connections that a pod's annotations take out of capture, read by the agent's own code. */
#pragma once

#include "cli/view/view.h"

/* For each pod, as the view is loaded. */
void exclusions_keep(struct view *view, const json_t *pod);

/* The first mistake in a pod's annotations, which leaves that traffic captured. */
struct error *exclusions_check(const struct view *view, const struct workload *workload) MUST_USE;

/* Each gives the annotation by which such a connection passes the pod's proxy by, or NULL. */
const char *exclusions_find_outbound(const struct view *view, const struct workload *client,
                                     const struct ip_port *destination);
const char *exclusions_find_inbound(const struct view *view, const struct workload *server, uint16_t port);
const char *exclusions_find_dns(const struct view *view, const struct workload *client);
