/* Kubernetes objects in, mesh resources out. Put and delete objects in any order, then flush: the work is in proportion
 * to what the changes touch. A translator does no I/O, belongs to one thread, and keeps none of the JSON it is given.
 */
#pragma once

#include "base/address.h"
#include "kube/kind.h"
#include "translate/mesh_config.h"

struct translator;

enum { FAMILY_COUNT = 2 }; /* IPv4, then IPv6. */

/* The strings are copied. NULL gives the default. */
struct translator_settings {
    const char *cluster_id;       /* "Kubernetes" */
    const char *cluster_domain;   /* "cluster.local" */
    const char *trust_domain;     /* "cluster.local" */
    const char *system_namespace; /* "istio-system". Its label names the local network. */
    const char *root_namespace;   /* "istio-system". Its policies apply to the whole mesh. */
    const char *revision;         /* "default". Istio's objects labelled for another are ignored. */
    bool send_dry_run;            /* Off by default, because ztunnel before 1.29 would enforce such policies. */
    bool omit_conditions;         /* From what translator_plan_status gives. */
    bool omit_allocation;         /* ServiceEntries have only the addresses in their spec. */
    bool multi_network;           /* Services can be global, and workloads of other networks are withheld. */
    bool is_remote;               /* It reads another cluster, for the local translator: see multi/imports.h. */
    struct ip_range allocation_ranges[FAMILY_COUNT]; /* Zeroed: 240.240.0.0/16 and 2001:2::/48. */
    /* What it sets overrides the above. The translator holds a reference. Its discoverySelectors are the caller's to
     * apply, with translator_discovers. */
    struct mesh_config *config;
};

struct translator *translator_new(const struct translator_settings *settings) ALLOCATES;
void translator_free(struct translator *translator); /* Accepts NULL. */
DEFINE_AUTO(struct translator *, translator_free)
#define AUTO_TRANSLATOR AUTO(translator_free)

/* Those in effect, with no NULL in them. */
const struct translator_settings *translator_get_settings(const struct translator *translator);
/* Whether the objects in a namespace belong in the translator. Those of the system and root namespaces always do. */
bool translator_discovers(const struct translator *translator, const char *namespace, const json_t *labels);
/* Whether one of Istio's objects is meant for this control plane: it is discovered, and not for another revision. */
bool translator_is_addressed_by(const struct translator *translator, const json_t *object);

/* Whether objects of this kind matter: the kinds to watch. The others are ignored. */
bool translator_reads(enum kind kind);
/* The same, but a remote cluster has no say in policies, entries and classes. */
bool translator_needs(const struct translator *translator, enum kind kind);

/* Adds or replaces an object. One that is invalid gives an EINVAL that names it and the field; report it and go on.
 * Its last good version stays in force. A policy that never had one is replaced by the closest that lets nothing more
 * through than it could have meant, and the error says so. */
struct error *translator_put(struct translator *translator, enum kind kind, const json_t *object) MUST_USE;
void translator_delete(struct translator *translator, struct object_ref ref); /* Harmless if there is none. */

enum translated_type { TRANSLATED_WORKLOAD, TRANSLATED_SERVICE, TRANSLATED_POLICY };

/* The arguments are borrowed, and the callbacks must not change the translator. */
struct translator_output {
    /* `name` is the xDS resource name. `encoding` is an istio.workload.Address for a workload or a service, and an
     * istio.security.Authorization for a policy. */
    void (*changed)(void *context, enum translated_type type, const char *name, struct slice encoding);
    void (*removed)(void *context, enum translated_type type, const char *name);
    void *context;
};

/* Reports each resource whose encoding differs from that at the last flush, once, in an order that is safe to apply:
 * changed policies, changed services, workloads, removed services, removed policies. */
void translator_flush(struct translator *translator, const struct translator_output *output);

/* For the replica that writes statuses. A change makes stale those that may no longer be what they should. */
struct stale_status {
    struct object_ref ref; /* Borrowed until the translator next changes. */
    bool was_edited;       /* The object is new, or has a new spec. */
};
bool translator_take_stale_status(struct translator *translator, struct stale_status *ret);
void translator_touch_statuses(struct translator *translator); /* Makes all stale. */

/* A change to an object's status: conditions, and a ServiceEntry's addresses. */
struct status_patch {
    json_t *merge;             /* RFC 7386, with the resourceVersion that it is based on. NULL if none is needed. */
    struct text_list warnings; /* The bad news in it, for a log. */
    /* What has no effect in one of Kubernetes' own kinds, whose status is not the place for that. NULL unless it is
     * news. */
    char *remark;
    const char *uid; /* Borrowed until the translator next changes. */
};

/* A status that was taken becomes stale by changes to other objects only once it has been planned. */
struct status_patch translator_plan_status(struct translator *translator, struct object_ref ref, int64_t now_ms);
void status_patch_done(struct status_patch *patch);
#define AUTO_STATUS_PATCH __attribute__((cleanup(status_patch_done)))

/* Whether some ServiceEntry has yet to be given its addresses. */
bool translator_awaits_addresses(const struct translator *translator);
/* Of policies, entries and Services: how many are invalid as they stand. */
size_t translator_invalid_count(const struct translator *translator);
/* How many objects had a remark when their status was last planned. */
size_t translator_remarked_count(const struct translator *translator);
/* The features in use that only Lateen's proxy enforces, as text that the caller frees, or NULL. */
char *translator_extension_in_use(const struct translator *translator) MUST_USE;

/* For the CA. These follow puts and deletes at once, and count every pod that has not failed, with or without an IP.
 * The strings are borrowed until the translator next changes. */
struct pod_placement {
    const char *uid;
    const char *service_account;
    const char *node; /* "" until it is scheduled. */
};
bool translator_find_pod(const struct translator *translator, const char *namespace, const char *name,
                         struct pod_placement *ret);
bool translator_node_runs(const struct translator *translator, const char *node, const char *namespace,
                          const char *service_account);
