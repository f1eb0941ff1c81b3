/* The kinds of Kubernetes object that Lateen uses, and how one object is named. Safe on any thread. */
#pragma once

#include "base/json.h"

/* On an EndpointSlice. */
#define SERVICE_NAME_LABEL "kubernetes.io/service-name"

enum kind {
    KIND_NAMESPACE,
    KIND_NODE,
    KIND_POD,
    KIND_SERVICE,
    KIND_SERVICE_ACCOUNT,
    KIND_CONFIG_MAP,
    KIND_SECRET,
    KIND_DEPLOYMENT,
    KIND_STATEFUL_SET,
    KIND_DAEMON_SET,
    KIND_REPLICA_SET,
    KIND_REPLICATION_CONTROLLER,
    KIND_JOB,
    KIND_CRON_JOB,
    KIND_LEASE,
    KIND_EVENT,
    KIND_VALIDATING_WEBHOOK_CONFIGURATION,
    KIND_MUTATING_WEBHOOK_CONFIGURATION,
    KIND_NETWORK_POLICY,
    KIND_ENDPOINT_SLICE,
    KIND_ENDPOINTS,
    KIND_SERVICE_ENTRY,
    KIND_WORKLOAD_ENTRY,
    KIND_GATEWAY,
    KIND_GATEWAY_CLASS,
    KIND_AUTHORIZATION_POLICY,
    KIND_PEER_AUTHENTICATION,
    /* Istio's kinds that Lateen does not act on. They can only be watched on an API server, to report their objects,
     * and KIND_COUNT and kind_parse leave them out. */
    KIND_VIRTUAL_SERVICE,
    KIND_DESTINATION_RULE,
    KIND_SIDECAR,
    KIND_ISTIO_GATEWAY,
    KIND_WORKLOAD_GROUP,
    KIND_ENVOY_FILTER,
    KIND_PROXY_CONFIG,
    KIND_REQUEST_AUTHENTICATION,
    KIND_TELEMETRY,
    KIND_WASM_PLUGIN,
    KIND_TRAFFIC_EXTENSION,
};
enum { KIND_COUNT = KIND_PEER_AUTHENTICATION + 1, IGNORED_KIND_COUNT = KIND_TRAFFIC_EXTENSION + 1 - KIND_COUNT };

static inline enum kind ignored_kind(int index)
{
    return (enum kind)(KIND_COUNT + index);
}

static inline bool kind_is_ignored(enum kind kind)
{
    return (int)kind >= KIND_COUNT;
}

enum { MAX_OLDER_VERSIONS = 3 };

struct kind_info {
    const char *name;                               /* "AuthorizationPolicy" */
    const char *plural;                             /* "authorizationpolicies" */
    const char *api_version;                        /* "security.istio.io/v1" */
    const char *older_versions[MAX_OLDER_VERSIONS]; /* Other apiVersions with the same fields, newest first. */
    bool namespaced;
    bool custom;    /* A CRD defines it, so a cluster may lack it. */
    bool live_only; /* Only the roles use it; manifests of it are skipped. */
};

const struct kind_info *kind_info(enum kind kind) __attribute__((returns_nonnull));
/* The apiVersion that is `age` versions older than the current one, or NULL. */
const char *kind_version(enum kind kind, unsigned age);
bool kind_has_version(enum kind kind, const char *api_version);
/* By name alone, whatever the API group. */
bool kind_parse(const char *name, enum kind *ret);

/* The strings are borrowed. A kind without namespaces has NULL or "" for one. */
struct object_ref {
    enum kind kind;
    const char *namespace;
    const char *name;
};

struct object_ref object_ref_of(enum kind kind, const json_t *object);
/* "pods/shop/cart-0": unique among objects with valid names. The caller frees it. */
char *object_ref_key(struct object_ref ref) ALLOCATES;

struct object_text {
    char text[360];
};
/* "Pod shop/cart-0" or "Node node1", safe to print. */
struct object_text object_ref_to_text(struct object_ref ref);

/* A new object that has only apiVersion, kind and its name. */
json_t *object_new(struct object_ref ref) ALLOCATES;

/* These give "" for what is absent. */
static inline const char *object_name(const json_t *object)
{
    return JSON_TEXT(object, "metadata", "name");
}

static inline const char *object_namespace(const json_t *object)
{
    return JSON_TEXT(object, "metadata", "namespace");
}

static inline const char *object_uid(const json_t *object)
{
    return JSON_TEXT(object, "metadata", "uid");
}

static inline json_t *object_labels(const json_t *object) /* Or NULL. */
{
    return JSON_AT(object, "metadata", "labels");
}

static inline const char *object_label(const json_t *object, const char *key)
{
    return JSON_TEXT(object, "metadata", "labels", key);
}

static inline const char *object_annotation(const json_t *object, const char *key)
{
    return JSON_TEXT(object, "metadata", "annotations", key);
}

bool pod_has_finished(const json_t *pod);
/* The account that a pod with this spec runs as, with Kubernetes' defaults. */
const char *pod_spec_service_account(const json_t *spec);
/* The {"metadata", "spec"} from which a Deployment, a CronJob or the like makes pods; NULL for other kinds. */
json_t *object_pod_template(enum kind kind, const json_t *object);
