/* Istio's certificate service: signs workload certificates for authenticated callers. */
#pragma once

#include "control/ca/keeper.h"
#include "net/grpc/server.h"

#define CA_METHOD "/istio.v1.auth.IstioCertificateService/CreateCertificate"
#define CA_MAX_REQUEST_BYTES (64 * KIB)

struct ca_service;

struct ca_counters {
    uint64_t issued, refused;
};

/* The arguments are borrowed. No call may be admitted before the keeper has an authority and there is a
 * translator. */
struct ca_service *ca_service_new(struct event_base *loop, const struct control_settings *settings,
                                  const struct keeper *keeper) ALLOCATES;
void ca_service_free(struct ca_service *service); /* Accepts NULL. Its calls must have ended. */

/* A gate_admit_fn. */
void ca_service_admit(void *service, struct grpc_call *call, const struct token_owner *caller);
/* Looks again at the requests that wait for a pod to appear. `translator` is borrowed until the next call. */
void ca_service_pods_changed(struct ca_service *service, const struct translator *translator);
struct ca_counters ca_service_counters(const struct ca_service *service);
