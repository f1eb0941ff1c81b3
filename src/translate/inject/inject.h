/* Gives a pod its sidecar, for the webhook and for `lateen inject` alike. Pure. */
#pragma once

#include "base/json.h"

struct inject_request {
    const json_t *settings;    /* From injector_settings_parse, with an image. */
    const json_t *pod;         /* Or a pod's template. */
    const char *namespace;     /* For a pod that names none. */
    const char *workload_name; /* NULL to guess it from the pod. */
    bool nodes_run_native;     /* Decides, if the setting is "auto". */
    bool is_istios;            /* Istio's injector is called for this pod too. */
    /* These may be NULL. */
    const char *network;                 /* The cluster's, with "" if it is known to have none. */
    const json_t *variables;             /* More for the proxy, as a map. */
    const json_t *namespace_annotations; /* OpenShift allots IDs in them. */
};

struct inject_result {
    json_t *pod;         /* NULL if it was skipped. */
    const char *skipped; /* Why. */
    json_t *warnings;    /* An array of text. */
};

void inject_result_done(struct inject_result *result);
#define AUTO_INJECT_RESULT __attribute__((cleanup(inject_result_done)))

/* Injecting the result again changes nothing. An error refuses the pod, and begins with the annotation or the field. */
struct error *inject_pod(const struct inject_request *request, struct inject_result *ret) MUST_USE;

/* Whether a Node's kubelet is new enough for the setting "auto" to choose native sidecars. */
bool node_runs_native_sidecars(const json_t *node);
