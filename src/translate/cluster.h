/* What a translator holds.
 *
 * Each kind has a reader, which turns an object into a compact record. A record claims the resources that it gives
 * rise to, and touches those of others that it affects. Nothing derived is stored: at a flush each touched resource is
 * built afresh from the records, which is why the order of changes cannot matter. */
#pragma once

#include "base/text.h"
#include "translate/labels.h"
#include "translate/ledger.h"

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
    struct ledger ledger;
    struct map scopes;
    struct map pods_by_node;
    struct resource *strict_policy;
    size_t peer_authentication_count;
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
};

struct scope *cluster_scope(const struct translator *translator, const char *namespace); /* Or NULL. */
void *cluster_find(const struct translator *translator, struct object_ref ref);          /* A record, or NULL. */
bool cluster_is_root(const struct translator *translator, const struct scope *scope);

void cluster_touch_selected(struct translator *translator, const struct scope *scope, const struct selector *selector);

/* An EINVAL about a field of an object. */
struct error *refuse_field(enum kind kind, const json_t *object, const char *field, const char *cause) ALLOCATES;
/* From a JSON integer between 1 and 65535. */
bool port_from_json(const json_t *value, uint16_t *ret);

static inline const char *keep_text(struct arena *arena, const char *text)
{
    return text_is_empty(text) ? "" : arena_dup(arena, slice_of_text(text));
}
