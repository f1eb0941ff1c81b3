#include "mesh/authorize.h"

#include "base/text.h"

/* The first policy of each action that matched. */
struct tally {
    struct policy_outcome deny, allow;
    bool has_allow;
};

struct evaluation {
    const struct authorization_request *request;
    struct slice principal; /* Empty for plaintext. */
    struct authorization_trace *trace;
    struct tally enforced, with_dry_run;
    bool has_dry_run;
};

static bool pattern_matches(const struct policy_value *pattern, struct slice text)
{
    if (pattern->kind == VALUE_EXACT)
        return slice_is(text, pattern->text);
    if (pattern->kind == VALUE_PREFIX)
        return slice_starts_with(text, pattern->text);
    if (pattern->kind == VALUE_SUFFIX)
        return slice_ends_with(text, pattern->text);
    return pattern->kind == VALUE_PRESENT && text.len > 0;
}

static bool value_matches(const struct evaluation *evaluation, enum policy_attribute attribute,
                          const struct policy_value *value)
{
    const struct authorization_request *request = evaluation->request;
    const struct spiffe_id *peer = request->peer;
    switch (attribute) {
    case ATTRIBUTE_NAMESPACE:
        return pattern_matches(value, peer ? peer->namespace : (struct slice){0});
    case ATTRIBUTE_PRINCIPAL:
        return peer && pattern_matches(value, evaluation->principal);
    case ATTRIBUTE_SOURCE_IP:
        return ip_range_contains(&value->range, &request->source);
    case ATTRIBUTE_DESTINATION_IP:
        return ip_range_contains(&value->range, &request->destination.ip);
    case ATTRIBUTE_DESTINATION_PORT:
        return value->port == request->destination.port;
    case ATTRIBUTE_SERVICE_ACCOUNT:
        return peer && slice_is(peer->namespace, value->account.namespace) &&
               slice_is(peer->service_account, value->account.name);
    }
    abort();
}

static bool list_matches(const struct evaluation *evaluation, enum policy_attribute attribute,
                         struct policy_values values, bool malformed_matches)
{
    for (uint32_t i = 0; i < values.count; i++) {
        const struct policy_value *value = &values.items[i];
        if (value->kind == VALUE_MALFORMED ? malformed_matches : value_matches(evaluation, attribute, value))
            return true;
    }
    return false;
}

/* `outcome` comes with the position of the match. */
static bool match_passes(const struct evaluation *evaluation, const struct policy_match *match,
                         struct match_outcome outcome)
{
    bool denies = outcome.policy->action == POLICY_DENY, failed = false;
    outcome.empty = true;
    for (enum policy_attribute attribute = 0; (int)attribute < ATTRIBUTE_COUNT && !failed; attribute++) {
        struct policy_values any_of = match->any_of[attribute], none_of = match->none_of[attribute];
        outcome.empty &= any_of.count == 0 && none_of.count == 0;
        outcome.attribute = attribute;
        bool is_included = any_of.count == 0 || list_matches(evaluation, attribute, any_of, denies);
        failed = !is_included || list_matches(evaluation, attribute, none_of, !denies);
        outcome.negated = is_included; /* Only `none_of` can have failed it then. */
    }
    outcome.passed = !failed && !outcome.empty;
    if (evaluation->trace)
        VECTOR_PUSH(&evaluation->trace->matches, outcome);
    return outcome.passed;
}

static bool rule_matches(const struct evaluation *evaluation, const struct policy *policy, uint32_t index)
{
    const struct policy_rule *rule = &policy->rules[index];
    for (uint32_t i = 0; i < rule->clause_count; i++) {
        const struct policy_clause *clause = &rule->clauses[i];
        bool passed = clause->match_count == 0;
        for (uint32_t j = 0; j < clause->match_count && !passed; j++) {
            struct match_outcome position = {.policy = policy, .rule = index, .clause = i, .match = j};
            passed = match_passes(evaluation, &clause->matches[j], position);
        }
        if (!passed)
            return false;
    }
    return true;
}

static struct policy_outcome *first_match(struct tally *tally, enum policy_action action)
{
    return action == POLICY_DENY ? &tally->deny : &tally->allow;
}

static void count(struct tally *tally, struct policy_outcome outcome)
{
    struct policy_outcome *first = first_match(tally, outcome.policy->action);
    if (outcome.matched && !first->matched)
        *first = outcome;
    tally->has_allow |= outcome.policy->action == POLICY_ALLOW;
}

static void evaluate(struct evaluation *evaluation, const struct policy *policy)
{
    evaluation->has_dry_run |= policy->dry_run;
    if (!evaluation->trace && first_match(&evaluation->enforced, policy->action)->matched)
        return;
    struct policy_outcome outcome = {.policy = policy};
    for (uint32_t i = 0; i < policy->rule_count && !outcome.matched; i++) {
        if (rule_matches(evaluation, policy, i))
            outcome = (struct policy_outcome){policy, true, i};
    }
    if (evaluation->trace)
        VECTOR_PUSH(&evaluation->trace->policies, outcome);
    count(&evaluation->with_dry_run, outcome);
    if (!policy->dry_run)
        count(&evaluation->enforced, outcome);
}

static struct decision decide(const struct tally *tally)
{
    if (tally->deny.matched)
        return (struct decision){false, DENIED_BY_POLICY, tally->deny.policy, tally->deny.rule};
    if (tally->allow.matched)
        return (struct decision){true, ALLOWED_BY_POLICY, tally->allow.policy, tally->allow.rule};
    return (struct decision){!tally->has_allow, .reason = tally->has_allow ? DENIED_BY_DEFAULT : ALLOWED_BY_DEFAULT};
}

/* "<trust domain>/ns/<namespace>/sa/<account>". Whatever spiffe_parse accepts fits. */
static struct slice write_principal(const struct spiffe_id *peer, uint8_t out[static SPIFFE_MAX_LEN])
{
    struct slice parts[] = {peer->trust_domain, SLICE_LITERAL("/ns/"), peer->namespace, SLICE_LITERAL("/sa/"),
                            peer->service_account};
    size_t len = 0;
    for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
        struct slice part = slice_take_at_most(&parts[i], SPIFFE_MAX_LEN - len);
        if (part.len > 0)
            memcpy(out + len, part.data, part.len);
        len += part.len;
    }
    return slice_of(out, len);
}

static bool applies_by_scope(const struct policy *policy, const struct workload *workload)
{
    return policy->scope == POLICY_GLOBAL ||
           (policy->scope == POLICY_NAMESPACE && text_equal(policy->namespace, workload->namespace));
}

struct verdict authorize(const struct mesh_index *mesh, const struct authorization_request *request,
                         struct authorization_trace *trace)
{
    uint8_t principal[SPIFFE_MAX_LEN];
    struct evaluation evaluation = {.request = request, .trace = trace};
    if (request->peer)
        evaluation.principal = write_principal(request->peer, principal);

    const struct workload *workload = request->workload;
    const struct policies scopes[] = {mesh_global_policies(mesh), mesh_namespace_policies(mesh, workload->namespace)};
    for (size_t i = 0; i < ARRAY_LEN(scopes); i++) {
        for (size_t j = 0; j < scopes[i].count; j++)
            evaluate(&evaluation, scopes[i].items[j]);
    }
    const char *missing = NULL;
    for (uint32_t i = 0; i < workload->policy_count; i++) {
        const struct policy *policy = mesh_policy(mesh, workload->policies[i]);
        if (!policy)
            missing = workload->policies[i];
        else if (!applies_by_scope(policy, workload))
            evaluate(&evaluation, policy);
    }
    return (struct verdict){decide(&evaluation.enforced), evaluation.has_dry_run, decide(&evaluation.with_dry_run),
                            missing};
}

void authorization_trace_done(struct authorization_trace *trace)
{
    VECTOR_DONE(&trace->policies);
    VECTOR_DONE(&trace->matches);
}

void decision_describe(const struct decision *decision, struct buffer *out)
{
    if (decision->policy)
        buffer_printf(out, "%s by rule %u of policy %s", decision->allowed ? "allowed" : "denied", decision->rule,
                      decision->policy->key);
    else
        buffer_add_text(out, decision->allowed ? "allowed, as there is no ALLOW policy and no DENY policy matched"
                                               : "denied, as no ALLOW policy matched");
}
