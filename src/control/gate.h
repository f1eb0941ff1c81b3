/* Authenticates gRPC calls and HTTP requests by their credentials, before anything else that they send is read. */
#pragma once

#include "control/settings.h"
#include "net/grpc/server.h"
#include "net/http_server.h"
#include "net/x509.h"

struct gate;

/* Must attach to the call or finish it. `caller` is borrowed. The call still has a time limit of a few seconds, which
 * is the callee's to replace. */
typedef void gate_admit_fn(void *context, struct grpc_call *call, const struct token_owner *caller);
/* Must reply. */
typedef void gate_serve_fn(void *context, struct http_request *request, const struct token_owner *caller);

struct gate *gate_new(struct store *store, const struct control_settings *settings) ALLOCATES;
void gate_free(struct gate *gate); /* Accepts NULL. Its calls must have ended; its requests are refused. */

/* Each either refuses what it is given or hands it on. */
void gate_check(struct gate *gate, struct grpc_call *call, gate_admit_fn *admit, void *context);
/* The same, but a call with no token may have a client certificate that chains to `roots`. */
void gate_check_token_or_certificate(struct gate *gate, struct grpc_call *call, x509_list *roots,
                                     const char *trust_domain, gate_admit_fn *admit, void *context);
void gate_check_request(struct gate *gate, struct http_request *request, gate_serve_fn *serve, void *context);
uint64_t gate_refusals(const struct gate *gate);
