/* Reads the calls of lateen-cni, limits their number and their time, and answers them; see base/plugin_protocol.h.
 * calls/admission.h decides each ADD. */
#pragma once

#include "agent/pods/reconciler.h"

struct plugin_server;

/* Borrows its arguments. Calls wait until the start. */
struct error *plugin_server_open(struct reconciler *reconciler, const struct agent_settings *settings,
                                 struct plugin_server **ret) MUST_USE;
void plugin_server_start(struct plugin_server *server);
void plugin_server_free(struct plugin_server *server); /* Refuses the calls that wait. Accepts NULL. */

/* Call after pods have advanced. */
void plugin_server_review(struct plugin_server *server);
void plugin_server_write_metrics(const struct plugin_server *server, struct buffer *out);
