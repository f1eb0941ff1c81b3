/* What AuthorizationPolicy and PeerAuthentication have in common: a selector, notices, and the handling of an object
 * that is invalid. */
#pragma once

#include "kube/validate.h"
#include "translate/cluster.h"
#include "translate/explain.h"

struct authorization;
struct peer_modes;

struct policy_record {
    struct record base;
    struct selector selector;
    struct resource *resource; /* May be NULL. */
    bool enforced;
    bool valid;           /* Otherwise it stands in for an invalid object, or for one of another revision. */
    struct fault refusal; /* Why the latest version was not taken. */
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
     */
    json_t *(*stand_in)(const json_t *spec, enum salvage salvage, const char **ret_effect);
};

/* As the members of struct reader_of_kind. */
struct error *policy_record_read(const struct policy_kind *kind, const struct translator *translator,
                                 const struct scope *scope, const json_t *object, struct policy_record *old,
                                 void **ret_record) MUST_USE;

void policy_record_free(struct policy_record *record);
/* Whether a spec with nothing but this field would be valid. */
bool policy_field_is_valid(enum kind kind, const char *field, const json_t *value);
