/* Two rules hold throughout. A guess may narrow what is refused to what was evidently meant, but never grants. And what
 * cannot be read counts as whatever refuses most. */
#include "translate/policy/stand_in.h"

#include "kube/schema/formats.h"
#include "translate/policy/rules.h"

static bool field_is_valid(const char *field, const json_t *value)
{
    AUTO_JSON json_t *spec = json_pack("{s:O?}", field, value);
    return spec_is_valid(KIND_AUTHORIZATION_POLICY, spec, NULL);
}

static bool rule_is_valid(const json_t *rule)
{
    AUTO_JSON json_t *rules = json_pack("[O]", rule);
    return field_is_valid("rules", rules);
}

/* Whether a value, or any within it, is as the predicate says. */
static bool holds_any(const json_t *value, bool (*predicate)(const json_t *leaf))
{
    const char *key;
    json_t *member;
    bool found = value && !json_is_object(value) && !json_is_array(value) && predicate(value);
    json_object_foreach ((json_t *)value, key, member)
        found = found || holds_any(member, predicate);
    for (size_t i = 0; i < json_array_size(value); i++)
        found = found || holds_any(json_array_get(value, i), predicate);
    return found;
}

static bool is_word(const json_t *value, const char *word)
{
    return slice_is_ignoring_case(slice_of_text(json_text(value)), word);
}

/* Labels must all match, so without the unreadable ones a selector covers all that it could have. NULL for none. */
static json_t *readable_selector(const json_t *selector)
{
    json_t *written = JSON_AT(selector, "matchLabels") ? JSON_AT(selector, "matchLabels") : JSON_AT(selector, "labels");
    AUTO_JSON json_t *labels = json_object();
    const char *key;
    json_t *value;
    json_object_foreach (written ? written : (json_t *)selector, key, value) {
        bool is_field = !written && words_include("matchLabels labels matchExpressions", key);
        if (!is_field && json_is_string(value) && !format_label_key(key) && !format_label_value(json_text(value)))
            json_object_set(labels, key, value);
    }
    return json_object_size(labels) > 0 ? json_pack("{s:O}", "matchLabels", labels) : NULL;
}

static void hoist_from(json_t *holder, json_t *spec, const char *fields)
{
    struct slice rest = slice_of_text(fields), field;
    while (slice_take_field(&rest, ' ', &field)) {
        AUTO_FREE char *name = slice_dup(field);
        if (json_object_get(holder, name) && !json_object_get(spec, name)) {
            json_object_set(spec, name, json_object_get(holder, name));
            json_object_del(holder, name);
        }
    }
}

/* Also takes fields of the spec back from where too much indentation has put them. */
static json_t *guess_spec(enum kind kind, const json_t *spec)
{
    AUTO_JSON json_t *flat = spec_mend(kind, spec);
    hoist_from(JSON_AT(flat, "selector"), flat, "action rules mtls portLevelMtls");
    hoist_from(JSON_AT(flat, "mtls"), flat, "selector portLevelMtls");
    for (size_t i = 0; i < json_array_size(JSON_AT(flat, "rules")); i++)
        hoist_from(json_array_get(JSON_AT(flat, "rules"), i), flat, "action selector targetRef targetRefs");
    return spec_mend(kind, flat);
}

/* A source or an operation with only its valid fields, which must all match. NULL if none that counts is left. */
static json_t *widen_item(const json_t *item, const char *list, const char *name)
{
    AUTO_JSON json_t *kept = json_object();
    bool is_enforceable = false;
    const char *field;
    json_t *fields = json_object_size(item) == 1 ? JSON_AT(item, name) : NULL, *values;
    json_object_foreach (fields, field, values) {
        AUTO_JSON json_t *alone = json_pack("{s:[{s:{s:O}}]}", list, name, field, values);
        if (!rule_is_valid(alone))
            continue;
        json_object_set(kept, field, values);
        is_enforceable |= !rules_field_needs_http(field);
    }
    bool is_whole = fields && json_object_size(kept) > 0 && json_object_size(kept) == json_object_size(fields);
    return is_enforceable || is_whole ? json_pack("{s:O}", name, kept) : NULL;
}

/* NULL if it could match anything. */
static json_t *widen_list(const json_t *rule, const char *list, const char *name)
{
    AUTO_JSON json_t *wider = json_array();
    for (size_t i = 0; i < json_array_size(JSON_AT(rule, list)); i++) {
        json_t *item = widen_item(json_array_get(JSON_AT(rule, list), i), list, name);
        if (!item)
            return NULL;
        json_array_append_new(wider, item);
    }
    return TAKE_PTR(wider);
}

/* The parts of a rule must all match, so without its invalid ones it matches all that it could have. Nulls keep the
 * other conditions at their indexes. */
static json_t *widen_rule(const json_t *rule)
{
    json_t *conditions = json_array();
    JSON_FOR_EACH (condition, JSON_AT(rule, "when")) {
        AUTO_JSON json_t *alone = json_pack("{s:[O]}", "when", condition);
        json_array_append(conditions, rule_is_valid(alone) ? condition : json_null());
    }
    return json_pack("{s:o*, s:o*, s:o}", "from", widen_list(rule, "from", "source"), "to",
                     widen_list(rule, "to", "operation"), "when", conditions);
}

/* Such a field could be a rule that has slipped out of the list. */
static bool has_stray_structure(const json_t *spec)
{
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)spec, name, value) {
        if (!words_include("selector rules targetRef targetRefs provider", name) &&
            (json_is_object(value) || json_is_array(value)))
            return true;
    }
    return false;
}

static json_t *denying_rules(const json_t *guess, enum salvage salvage, const char **ret_effect)
{
    if (salvage == SALVAGE_NOTHING || has_stray_structure(guess)) {
        *ret_effect = "it denies everything";
        return json_pack("[{}]");
    }
    json_t *rules = json_array();
    JSON_FOR_EACH (rule, JSON_AT(guess, "rules"))
        json_array_append_new(rules, widen_rule(rule));
    *ret_effect = json_array_size(rules) > 0 ? "its rules deny without their unreadable parts" : "it denies nothing";
    return rules;
}

/* Whether all but the rules is valid as it is written, and so certain. */
static bool is_certain(const json_t *spec, const json_t *guess)
{
    AUTO_JSON json_t *written = json_copy((json_t *)spec), *guessed = json_copy((json_t *)guess);
    json_object_del(written, "rules");
    json_object_del(guessed, "rules");
    return json_is_array(JSON_AT(spec, "rules")) && json_equal(written, guessed) &&
           spec_is_valid(KIND_AUTHORIZATION_POLICY, written, NULL);
}

static json_t *allowing_rules(const json_t *spec, const json_t *guess, enum salvage salvage, const char **ret_effect)
{
    json_t *rules = json_array();
    json_t *given = salvage == SALVAGE_VALID_PARTS && is_certain(spec, guess) ? JSON_AT(spec, "rules") : NULL;
    *ret_effect = "it allows nothing";
    JSON_FOR_EACH (rule, given) {
        bool is_valid = rule_is_valid(rule);
        json_array_append(rules, is_valid ? rule : json_null());
        if (is_valid)
            *ret_effect = "only its valid rules allow anything";
    }
    return rules;
}

static bool says_deny(const json_t *leaf)
{
    return is_word(leaf, "DENY");
}

json_t *authorization_stand_in(const json_t *spec, bool in_root UNUSED, enum salvage salvage, const char **ret_effect)
{
    AUTO_JSON json_t *guess = guess_spec(KIND_AUTHORIZATION_POLICY, spec);
    const json_t *action = json_object_get(guess, "action");
    bool has_targets = JSON_AT(guess, "targetRef") || json_array_size(JSON_AT(guess, "targetRefs")) > 0;
    if (is_word(action, "AUDIT") || is_word(action, "CUSTOM") || (has_targets && !json_object_get(guess, "selector")))
        return NULL;
    bool allows = action ? is_word(action, "ALLOW") : json_is_object(guess) && !holds_any(guess, says_deny);
    /* An action that could be either may mean to refuse what the rules match, or what they do not. */
    json_t *rules = allows ? allowing_rules(spec, guess, salvage, ret_effect)
                           : denying_rules(guess, says_deny(action) ? salvage : SALVAGE_NOTHING, ret_effect);
    json_t *written = JSON_AT(spec, "selector"); /* An empty one selects nothing, which is never to be guessed. */
    json_t *selector = written && field_is_valid("selector", written) ? json_incref(written)
                                                                      : readable_selector(JSON_AT(guess, "selector"));
    return must_allocate(
        json_pack("{s:s, s:o, s:o*}", "action", allows ? "ALLOW" : "DENY", "rules", rules, "selector", selector));
}

static bool could_be_strict(const json_t *leaf)
{
    return !is_word(leaf, "PERMISSIVE") && !is_word(leaf, "DISABLE") && !is_word(leaf, "UNSET");
}

json_t *peer_stand_in(const json_t *spec, bool in_root, enum salvage salvage UNUSED, const char **ret_effect)
{
    AUTO_JSON json_t *guess = guess_spec(KIND_PEER_AUTHENTICATION, spec);
    AUTO_JSON json_t *selector = json_incref(JSON_AT(guess, "selector"));
    json_object_del(guess, "selector");
    /* A selector has no effect in the root namespace, and a mode that is not STRICT could only loosen another. */
    bool has_bad_selector = selector && !field_is_valid("selector", selector);
    if ((in_root && has_bad_selector) || !holds_any(guess, could_be_strict))
        return NULL;
    *ret_effect = "it is STRICT on every port";
    return must_allocate(
        json_pack("{s:{s:s}, s:o*}", "mtls", "mode", "STRICT", "selector", readable_selector(selector)));
}
