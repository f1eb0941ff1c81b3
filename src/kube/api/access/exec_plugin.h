/* Runs a kubeconfig's credential plugin, such as `aws eks get-token`, without blocking the loop. */
#pragma once

#include "kube/api/access/access.h"

struct event_base;
struct exec_plugin;

/* Runs once, from the loop, and the handle is gone by then. Gives an error or the ExecCredential's status, which has a
 * token, a certificate with its key, or both. Each is borrowed. */
typedef void exec_plugin_fn(void *context, const struct error *error, const json_t *status);

/* `access` is borrowed. The plugin gets standard input only if `may_prompt` and that is a terminal. */
struct error *exec_plugin_start(struct event_base *loop, const struct api_access *access, bool may_prompt,
                                exec_plugin_fn *done, void *context, struct exec_plugin **ret) MUST_USE;
void exec_plugin_cancel(struct exec_plugin *plugin); /* Kills it. Accepts NULL. */
