#include "translate/policy/stand_in.h"

static void keep_if_valid(enum kind kind, const json_t *spec, const char *field, json_t *stand_in)
{
    json_t *value = JSON_AT(spec, field);
    if (value && policy_field_is_valid(kind, field, value))
        json_object_set(stand_in, field, value);
}

static bool rule_is_valid(json_t *rule)
{
    AUTO_JSON json_t *rules = json_pack("[O]", rule);
    return policy_field_is_valid(KIND_AUTHORIZATION_POLICY, "rules", rules);
}

static bool part_is_valid(const char *name, json_t *list)
{
    AUTO_JSON json_t *rule = json_pack("{s:O?}", name, list);
    return rule_is_valid(rule);
}

/* The parts of a rule must all match, so without its invalid ones it matches all that it could have. */
static json_t *widen_rule(const json_t *rule)
{
    json_t *wider = json_object(), *conditions = json_array();
    static const char *const lists[] = {"from", "to"};
    for (size_t i = 0; i < ARRAY_LEN(lists); i++) {
        if (part_is_valid(lists[i], JSON_AT(rule, lists[i])))
            json_object_set(wider, lists[i], JSON_AT(rule, lists[i]));
    }
    size_t i;
    json_t *given = JSON_AT(rule, "when"), *condition;
    json_array_foreach (given, i, condition) {
        AUTO_JSON json_t *alone = json_pack("[O]", condition);
        json_array_append(conditions, part_is_valid("when", alone) ? condition : json_null());
    }
    json_object_set_new(wider, "when", conditions);
    return wider;
}

/* Nulls keep the other rules at their indexes. */
static json_t *salvage_rules(json_t *rules, bool denies)
{
    json_t *salvaged = json_array(), *rule;
    size_t i;
    json_array_foreach (rules, i, rule) {
        if (rule_is_valid(rule))
            json_array_append(salvaged, rule);
        else
            json_array_append_new(salvaged, denies ? widen_rule(rule) : json_null());
    }
    return salvaged;
}

static bool only_rules_are_invalid(const json_t *spec)
{
    const json_t *rules = JSON_AT(spec, "rules");
    AUTO_JSON json_t *mended = json_copy((json_t *)spec);
    json_object_set_new(mended, "rules", json_pack("[{}]"));
    return (!rules || json_is_array(rules)) && spec_is_valid(KIND_AUTHORIZATION_POLICY, mended, NULL);
}

json_t *authorization_stand_in(const json_t *spec, enum salvage salvage, const char **ret_effect)
{
    const char *action = JSON_TEXT(spec, "action");
    if (salvage == SALVAGE_VALID_PARTS && only_rules_are_invalid(spec)) {
        bool denies = text_equal(action, "DENY");
        *ret_effect = denies ? "until this is mended, the rules deny without their invalid parts"
                             : "until this is mended, the invalid rules allow nothing";
        json_t *stand_in = must_allocate(json_copy((json_t *)spec));
        json_object_set_new(stand_in, "rules", salvage_rules(JSON_AT(spec, "rules"), denies));
        return stand_in;
    }
    /* Without a clear action, it may have been meant to deny. */
    bool denies = !text_equal(action, "ALLOW") && !text_equal(action, "AUDIT") && !text_equal(action, "CUSTOM");
    json_t *stand_in = must_allocate(denies ? json_pack("{s:s, s:[{}]}", "action", "DENY", "rules")
                                            : json_pack("{s:s}", "action", action));
    keep_if_valid(KIND_AUTHORIZATION_POLICY, spec, "selector", stand_in);
    if (!JSON_AT(spec, "selector")) {
        keep_if_valid(KIND_AUTHORIZATION_POLICY, spec, "targetRef", stand_in);
        keep_if_valid(KIND_AUTHORIZATION_POLICY, spec, "targetRefs", stand_in);
    }
    *ret_effect = denies ? "until this is mended, the policy denies everything in its scope"
                         : "until this is mended, the policy allows nothing in its scope";
    return stand_in;
}

json_t *peer_stand_in(const json_t *spec, enum salvage salvage UNUSED, const char **ret_effect)
{
    json_t *stand_in = must_allocate(json_pack("{s:{s:s}}", "mtls", "mode", "STRICT"));
    keep_if_valid(KIND_PEER_AUTHENTICATION, spec, "selector", stand_in);
    *ret_effect = "until this is mended, the policy is STRICT on every port in its scope";
    return stand_in;
}
