/* What AuthorizationPolicy and PeerAuthentication have in common: a selector, notices, and the handling of an object
 * that is invalid. */
#pragma once

#include "kube/validate.h"
#include "translate/cluster.h"
#include "translate/explain.h"

#define DRY_RUN_ANNOTATION "istio.io/dry-run"

struct authorization;
struct peer_modes;
struct policy_target;

struct policy_record {
    struct record base;
    struct selector selector;
    struct resource *resource; /* May be NULL. */
    bool enforced;
    bool valid;           /* Otherwise it stands in for an invalid object, or for one of another revision. */
    struct fault refusal; /* Why the latest version was not taken. */
    struct policy_target *targets;
    uint32_t target_count;
    union {
        const struct authorization *authorization;
        const struct peer_modes *peer;
    };
};

enum salvage { SALVAGE_VALID_PARTS, SALVAGE_NOTHING };

struct policy_kind {
    enum kind kind;
    /* Fills in the record from a valid spec or a stand-in. Fails if the result is too large to send. */
    bool (*compile)(const struct translator *translator, const json_t *object, const json_t *spec,
                    struct policy_record *record);
    /* A spec that lets nothing through which the invalid one might have refused, and a phrase that says what it does.
     * NULL if it would have refused nothing. */
    json_t *(*stand_in)(const json_t *spec, bool in_root, enum salvage salvage, const char **ret_effect);
};

/* As the members of struct reader_of_kind. */
struct error *policy_record_read(const struct policy_kind *kind, const struct translator *translator,
                                 const struct scope *scope, const json_t *object, struct policy_record *old,
                                 void **ret_record) MUST_USE;
/* Those that follow from the object alone. */
void policy_record_notices(const struct policy_record *record, notice_fn *visit, void *context);

void policy_record_free(struct policy_record *record);
