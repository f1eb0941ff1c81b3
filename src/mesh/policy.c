#include "mesh/policy.h"

#include "base/sealed.h"

static void seal_values(struct sealer *sealer, struct policy_values *values)
{
    struct policy_value *items = SEALER_COPY(sealer, values->items, values->count);
    for (uint32_t i = 0; i < values->count; i++) {
        struct policy_value *value = &items[i];
        switch (value->kind) {
        case VALUE_EXACT:
        case VALUE_PREFIX:
        case VALUE_SUFFIX:
            value->text = sealer_text(sealer, value->text);
            break;
        case VALUE_MALFORMED:
        case VALUE_PRESENT:
            value->text = "";
            break;
        case VALUE_ACCOUNT:
            value->account.namespace = sealer_text(sealer, value->account.namespace);
            value->account.name = sealer_text(sealer, value->account.name);
            break;
        case VALUE_RANGE:
        case VALUE_PORT:
            break;
        }
    }
    values->items = items;
}

static void seal_clause(struct sealer *sealer, struct policy_clause *clause)
{
    struct policy_match *matches = SEALER_COPY(sealer, clause->matches, clause->match_count);
    for (uint32_t i = 0; i < clause->match_count; i++) {
        for (size_t attribute = 0; attribute < ATTRIBUTE_COUNT; attribute++) {
            seal_values(sealer, &matches[i].any_of[attribute]);
            seal_values(sealer, &matches[i].none_of[attribute]);
        }
    }
    clause->matches = matches;
}

static void seal_rule(struct sealer *sealer, struct policy_rule *rule)
{
    struct policy_clause *clauses = SEALER_COPY(sealer, rule->clauses, rule->clause_count);
    for (uint32_t i = 0; i < rule->clause_count; i++)
        seal_clause(sealer, &clauses[i]);
    rule->clauses = clauses;
}

static void *copy_policy(struct sealer *sealer, const void *draft)
{
    struct policy *copy = sealer_items(sealer, draft, 1, sizeof(*copy));
    copy->key = sealer_path(sealer, copy->namespace, copy->name);
    copy->name = sealer_text(sealer, copy->name);
    copy->namespace = sealer_text(sealer, copy->namespace);
    copy->version = sealer_text(sealer, copy->version);
    struct policy_rule *rules = SEALER_COPY(sealer, copy->rules, copy->rule_count);
    for (uint32_t i = 0; i < copy->rule_count; i++)
        seal_rule(sealer, &rules[i]);
    copy->rules = rules;
    return copy;
}

const struct policy *policy_seal(const struct policy *draft)
{
    return sealed_new(copy_policy, draft);
}

const struct policy *policy_hold(const struct policy *policy)
{
    return sealed_hold(policy);
}

void policy_release(const struct policy *policy)
{
    sealed_release(policy);
}

const char *policy_list_name(enum policy_attribute attribute, bool negated)
{
    static const char *const names[ATTRIBUTE_COUNT][2] = {
        [ATTRIBUTE_NAMESPACE] = {"namespaces", "notNamespaces"},
        [ATTRIBUTE_PRINCIPAL] = {"principals", "notPrincipals"},
        [ATTRIBUTE_SOURCE_IP] = {"sourceIps", "notSourceIps"},
        [ATTRIBUTE_DESTINATION_IP] = {"destinationIps", "notDestinationIps"},
        [ATTRIBUTE_DESTINATION_PORT] = {"destinationPorts", "notDestinationPorts"},
        [ATTRIBUTE_SERVICE_ACCOUNT] = {"serviceAccounts", "notServiceAccounts"},
    };
    return names[attribute][negated];
}
