/* Authorization policies. Drafts and sealed ones are as in mesh/model.h. */
#pragma once

#include "base/address.h"
#include "base/memory.h"

enum policy_scope { POLICY_GLOBAL, POLICY_NAMESPACE, POLICY_SELECTOR };
enum policy_action { POLICY_ALLOW, POLICY_DENY };

/* What a policy can ask about a connection, in the order of the wire format. */
enum policy_attribute {
    ATTRIBUTE_NAMESPACE,
    ATTRIBUTE_PRINCIPAL,
    ATTRIBUTE_SOURCE_IP,
    ATTRIBUTE_DESTINATION_IP,
    ATTRIBUTE_DESTINATION_PORT,
    ATTRIBUTE_SERVICE_ACCOUNT,
};
enum { ATTRIBUTE_COUNT = ATTRIBUTE_SERVICE_ACCOUNT + 1 };

enum policy_value_kind {
    /* An entry that arrived unreadable. It counts as matching or not, whichever refuses more. */
    VALUE_MALFORMED,
    VALUE_EXACT, /* These four are for namespaces and principals. */
    VALUE_PREFIX,
    VALUE_SUFFIX,
    VALUE_PRESENT,
    VALUE_RANGE,
    VALUE_PORT,
    VALUE_ACCOUNT,
};

struct policy_value {
    enum policy_value_kind kind;
    union {
        const char *text; /* Without the "*" of a prefix or a suffix. */
        struct ip_range range;
        uint32_t port;
        struct {
            const char *namespace;
            const char *name;
        } account;
    };
};

struct policy_values {
    const struct policy_value *items;
    uint32_t count;
};

/* Matches when every attribute is in its any_of (unless that is empty) and not in its none_of. With all the lists
 * empty it does not match. */
struct policy_match {
    struct policy_values any_of[ATTRIBUTE_COUNT];
    struct policy_values none_of[ATTRIBUTE_COUNT];
};

/* Matches when any of its matches does, or it has none. */
struct policy_clause {
    const struct policy_match *matches;
    uint32_t match_count;
};

/* Matches when all of its clauses do. */
struct policy_rule {
    const struct policy_clause *clauses;
    uint32_t clause_count;
};

/* Matches when any of its rules does. */
struct policy {
    const char *name;
    const char *namespace;
    enum policy_scope scope;
    enum policy_action action;
    bool dry_run;
    const struct policy_rule *rules;
    uint32_t rule_count;

    /* These are not part of the encoding. */
    const char *version;
    const char *key; /* "<namespace>/<name>"; sealing sets it. */
};

const struct policy *policy_seal(const struct policy *draft) ALLOCATES;
const struct policy *policy_hold(const struct policy *policy); /* Both accept NULL. */
void policy_release(const struct policy *policy);

DEFINE_AUTO(const struct policy *, policy_release)

/* The name of one of a match's lists, as in JSON: "principals", "notSourceIps". */
const char *policy_list_name(enum policy_attribute attribute, bool negated);
