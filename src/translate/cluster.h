/* What a translator holds.
 *
 * Each kind has a reader, which turns an object into a compact record. A record claims the resources that it gives
 * rise to, and touches those that its selector or its namespace reaches. A resource that looks up another object by
 * name consults it, and is touched when it changes. Nothing derived is stored: at a flush each touched resource is
 * built afresh from the records, which is why the order of changes cannot matter. */
#pragma once

#include "base/groups.h"
#include "base/multimap.h"
#include "base/text.h"
#include "translate/labels.h"
#include "translate/ledger.h"
#include "translate/record.h"

struct policy_record;

/* The records of one namespace. Those of kinds without namespaces are in the scope named "". */
struct scope {
    char *name;
    struct map records[KIND_COUNT]; /* By name. */
    struct label_index labels;
    const struct policy_record *peer_default; /* The PeerAuthentication that counts for the whole namespace. */
};

struct translator {
    struct arena arena;
    struct translator_settings settings; /* With the defaults filled in. */
    struct ledger *ledger;
    struct map scopes;
    struct groups pods_by_node;
    struct multimap slices_by_pod;
    struct groups hosts;     /* The claims of ServiceEntries to host names, */
    struct groups addresses; /* and to addresses. */
    struct groups cluster_ips;
    uint32_t last_allocated[FAMILY_COUNT];
    struct map statuses;
    struct list stale_statuses;
    size_t invalid_count, remarked_count, affinity_count, canary_count, unallocated_count;
    struct resource *strict_policy;
    size_t peer_authentication_count;

    /* For the files in multi/. All are empty in a mesh of one cluster and one network. */
    struct map imported_clusters;
    struct groups service_copies, remote_vips, global_waypoints, network_gateways, splits_by_service;
    struct list splits, stale_splits, stale_waypoint_uses;
};

/* The translator files each record under the object's name, and frees a scope when its last record goes. */
struct reader_of_kind {
    /* Makes a record, which `replace` then puts into effect. `old` is the record that it would replace, or NULL. There
     * can be an error, which leaves `old` in force, or a record, or both; with neither, the object counts as deleted.
     */
    struct error *(*read)(const struct translator *translator, struct scope *scope, const json_t *object, void *old,
                          void **ret_record);
    const char *(*name)(const void *record);
    /* Called once `fresh` is filed in place of `old`; either may be NULL. Frees `old`. */
    void (*replace)(struct translator *translator, struct scope *scope, void *old, void *fresh);
    /* The rest may be NULL. */
    void (*touch)(const void *record); /* Touches the workloads and services that it gives. */
    void (*notices)(const struct translator *translator, const void *record, notice_fn *visit, void *context);
    /* Appends those that the object's status should have. A kind without this has no status written. */
    void (*conditions)(const struct translator *translator, const void *record, json_t *conditions);
    /* For a kind whose notices go into no condition: whether this record may have any, to be told as remarks. */
    bool (*may_have_remark)(const void *record);
};

const struct reader_of_kind *cluster_reader(enum kind kind); /* NULL for a kind that does not matter. */

struct scope *cluster_scope(const struct translator *translator, const char *namespace); /* Or NULL. */
void *cluster_find(const struct translator *translator, struct object_ref ref);          /* A record, or NULL. */
/* The same, and whatever is being derived is touched when that object comes, changes or goes. */
const void *cluster_consult(const struct translator *translator, struct object_ref ref);
bool cluster_is_root(const struct translator *translator, const struct scope *scope);
/* Whether its label gives it to another revision of the control plane. Only Istio's kinds heed that. */
bool cluster_is_foreign(const struct translator *translator, const json_t *object);

void cluster_touch_selected(const struct scope *scope, const struct selector *selector);
void cluster_touch_scope(const struct scope *scope);

/* An EINVAL about a field of an object. */
struct error *refuse_field(enum kind kind, const json_t *object, const char *field, const char *cause) ALLOCATES;
struct error *refuse_invalid_spec(enum kind kind, const json_t *object) MUST_USE;

static inline const char *keep_text(struct arena *arena, const char *text)
{
    return text_is_empty(text) ? "" : arena_dup(arena, slice_of_text(text));
}

/* NULL if it is absent, which differs from empty. */
static inline const char *keep_label(struct arena *arena, const json_t *labels, const char *key)
{
    const json_t *value = JSON_AT(labels, key);
    return value ? keep_text(arena, json_text(value)) : NULL;
}
