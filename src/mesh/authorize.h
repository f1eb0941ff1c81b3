/* Whether a workload's policies admit a connection. Pure: it reads the index and nothing else. */
#pragma once

#include "base/vector.h"
#include "mesh/index.h"

struct authorization_request {
    const struct workload *workload; /* The server. */
    const struct spiffe_id *peer;    /* NULL for plaintext. */
    struct ip_addr source;
    struct ip_port destination; /* The pod's address and the target port. */
};

enum decision_reason {
    ALLOWED_BY_DEFAULT, /* No DENY policy matched, and there is no ALLOW policy. */
    ALLOWED_BY_POLICY,
    DENIED_BY_POLICY,
    DENIED_BY_DEFAULT, /* There are ALLOW policies, and none matched. */
};

struct decision {
    bool allowed;
    enum decision_reason reason;
    const struct policy *policy; /* The one that matched, or NULL. Borrowed from the index. */
    uint32_t rule;
};

struct verdict {
    struct decision enforced;
    bool has_dry_run;
    struct decision dry_run;    /* What would be decided if the dry-run policies were enforced too. */
    const char *missing_policy; /* One that the workload names and the index lacks, or NULL. It was left out. */
};

/* How one match of a policy fared. A clause is tried until a match passes, and a rule until a clause fails. */
struct match_outcome {
    const struct policy *policy;
    uint32_t rule, clause, match;
    bool passed;
    /* If it failed: the list that failed it, unless the match is empty. */
    bool empty;
    enum policy_attribute attribute;
    bool negated;
};

struct policy_outcome {
    const struct policy *policy;
    bool matched;
    uint32_t rule; /* The first that matched. */
};

/* Every policy that applies to the workload, and every match that was tried. Zeroed is empty. */
struct authorization_trace {
    VECTOR(struct policy_outcome) policies;
    VECTOR(struct match_outcome) matches;
};

/* Allocates nothing if `trace` is NULL. */
struct verdict authorize(const struct mesh_index *mesh, const struct authorization_request *request,
                         struct authorization_trace *trace);
void authorization_trace_done(struct authorization_trace *trace);

/* Appends a phrase for a log line: "denied by rule 0 of policy shop/no-guests". */
void decision_describe(const struct decision *decision, struct buffer *out);
