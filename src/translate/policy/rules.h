/* The rules of an AuthorizationPolicy, as the proxy matches them. */
#pragma once

#include "mesh/policy.h"
#include "translate/policy/record.h"

/* The field behind a rule, a clause or a match. Its parts line up with those of the policy. */
struct provenance {
    const char *field;
    const struct provenance *parts;
    uint32_t part_count;
    bool trust_domains[2]; /* As in struct origin. */
};

/* Sets the rules of `policy`, whose action and namespace are set already. All goes into the record's arena, and the
 * record gets a notice for each field that cannot be enforced as written. `rules` is valid, but that a rule or a
 * condition may be null and a list empty, and these are left out. Fails if the result is too large to send. */
bool rules_compile(const struct translator *translator, struct policy_record *record, const json_t *rules,
                   struct policy *policy, struct provenance *ret_provenance);
/* Of a field of a source or an operation. */
bool rules_field_needs_http(const char *name);
