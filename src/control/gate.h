/* Authenticates gRPC calls by their bearer token, before anything that they send is read. */
#pragma once

#include "control/settings.h"
#include "kube/store.h"
#include "net/grpc/server.h"

struct gate;

/* Must attach to the call or finish it. `caller` is borrowed. The call still has a time limit of a few seconds, which
 * is the callee's to replace. */
typedef void gate_admit_fn(void *context, struct grpc_call *call, const struct token_owner *caller);

struct gate *gate_new(struct store *store, const struct control_settings *settings) ALLOCATES;
void gate_free(struct gate *gate); /* Accepts NULL. Its calls must have ended. */

/* Takes a new call, and either refuses it or hands it to `admit`. */
void gate_check(struct gate *gate, struct grpc_call *call, gate_admit_fn *admit, void *context);
uint64_t gate_refusals(const struct gate *gate);
