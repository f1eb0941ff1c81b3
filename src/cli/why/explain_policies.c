#include "cli/why/explanation.h"

/* A longer list is cut short. */
enum { VALUES_SHOWN = 3 };

struct reading {
    const struct view *view;
    const struct authorization_request *request;
    struct authorization_trace trace;
};

static const struct policy_position whole_policy = {-1, -1, -1};

static json_t *object_to_json(struct object_ref object)
{
    return json_pack("{ss ss ss}", "kind", kind_info(object.kind)->name, "namespace", object.namespace, "name",
                     object.name);
}

/* A remark about a field, with its place if the object came from a file. */
static json_t *new_remark(const struct view *view, struct object_ref object, const char *field, const char *text)
{
    json_t *remark = json_pack("{ss ss}", "field", field, "text", text);
    const struct manifest *manifest = manifest_set_find(&view->site.manifests, object);
    if (manifest) {
        json_object_set_new(remark, "file", json_string(manifest->file));
        json_object_set_new(remark, "line", json_integer(manifest_line(manifest, field)));
    }
    return remark;
}

static void add_remark(const struct reading *reading, json_t *entry, struct origin origin, const char *text)
{
    json_array_append_new(JSON_AT(entry, "fields"), new_remark(reading->view, origin.object, origin.field, text));
}

/* As the user wrote it. */
static void write_value(struct buffer *out, const struct policy_value *value, bool is_trust_domain)
{
    struct slice domain =
        is_trust_domain && value->kind == VALUE_PREFIX ? slice_of_text(value->text) : (struct slice){0};
    if (slice_take_suffix(&domain, "/"))
        buffer_add(out, domain);
    else if (value->kind == VALUE_MALFORMED)
        buffer_add_text(out, "an unreadable value");
    else if (value->kind == VALUE_RANGE && value->range.prefix_len == value->range.addr.len * 8)
        buffer_add_text(out, ip_addr_to_text(&value->range.addr).text);
    else if (value->kind == VALUE_RANGE)
        buffer_add_text(out, ip_range_to_text(&value->range).text);
    else if (value->kind == VALUE_PORT)
        buffer_add_decimal(out, value->port);
    else if (value->kind == VALUE_ACCOUNT)
        buffer_printf(out, "%s/%s", value->account.namespace, value->account.name);
    else
        buffer_printf(out, "%s%s%s", value->kind == VALUE_SUFFIX || value->kind == VALUE_PRESENT ? "*" : "",
                      value->text, value->kind == VALUE_PREFIX ? "*" : "");
}

char *principal_of(const struct spiffe_id *id)
{
    return xasprintf("%.*s/ns/%.*s/sa/%.*s", SLICE_ARGS(id->trust_domain), SLICE_ARGS(id->namespace),
                     SLICE_ARGS(id->service_account));
}

/* What the connection offers to compare with. The caller frees it. NULL if that takes an identity and it has none. */
static char *subject_of(const struct authorization_request *request, enum policy_attribute attribute)
{
    const struct spiffe_id *peer = request->peer;
    switch (attribute) {
    case ATTRIBUTE_NAMESPACE:
        return peer ? slice_dup(peer->namespace) : NULL;
    case ATTRIBUTE_PRINCIPAL:
        return peer ? principal_of(peer) : NULL;
    case ATTRIBUTE_SERVICE_ACCOUNT:
        return peer ? xasprintf("%.*s/%.*s", SLICE_ARGS(peer->namespace), SLICE_ARGS(peer->service_account)) : NULL;
    case ATTRIBUTE_SOURCE_IP:
        return xstrdup(ip_addr_to_text(&request->source).text);
    case ATTRIBUTE_DESTINATION_IP:
        return xstrdup(ip_addr_to_text(&request->destination.ip).text);
    case ATTRIBUTE_DESTINATION_PORT:
        return xasprintf("%u", request->destination.port);
    }
    abort();
}

static void write_comparison(struct buffer *out, struct policy_values values, bool are_trust_domains,
                             const char *subject, bool listed)
{
    if (listed) {
        buffer_printf(out, "includes %s", subject ? subject : "a client with no identity");
        return;
    }
    buffer_add_text(out, "has ");
    for (uint32_t i = 0; i < min_size(values.count, VALUES_SHOWN); i++) {
        buffer_add_text(out, i > 0 ? ", " : "");
        write_value(out, &values.items[i], are_trust_domains);
    }
    if (values.count > VALUES_SHOWN)
        buffer_printf(out, " and %u more", values.count - VALUES_SHOWN);
    if (subject)
        buffer_printf(out, ", but not %s", subject);
    else
        buffer_add_text(out, ", but plaintext has no identity");
}

/* The list's name in an AuthorizationPolicy, under the field that the match came from. */
static const char *list_name(const struct origin *parent, enum policy_attribute attribute, bool negated)
{
    if (strstr(parent->field, ".when["))
        return negated ? "notValues" : "values";
    if (attribute == ATTRIBUTE_PRINCIPAL && parent->trust_domains[negated])
        return negated ? "notTrustDomains" : "trustDomains";
    if (attribute == ATTRIBUTE_SOURCE_IP)
        return negated ? "notIpBlocks" : "ipBlocks";
    if (attribute == ATTRIBUTE_DESTINATION_PORT)
        return negated ? "notPorts" : "ports";
    return policy_list_name(attribute, negated);
}

/* Of a match that passed, every list; of one that failed, the list that failed it. */
static void explain_match(const struct reading *reading, const struct match_outcome *outcome, json_t *entry)
{
    const struct policy *policy = outcome->policy;
    struct policy_position position = {(int)outcome->rule, (int)outcome->clause, (int)outcome->match};
    struct origin origin;
    if (!translator_policy_origin(reading->view->translator, policy->key, position, &origin))
        return;
    if (outcome->empty)
        add_remark(reading, entry, origin, "has nothing that can be checked on a TCP connection");
    const struct policy_match *match = &policy->rules[outcome->rule].clauses[outcome->clause].matches[outcome->match];
    for (int list = 0; list < 2 * ATTRIBUTE_COUNT; list++) {
        enum policy_attribute attribute = list / 2;
        bool negated = list % 2;
        struct policy_values values = negated ? match->none_of[attribute] : match->any_of[attribute];
        if (values.count == 0 || !(outcome->passed || (attribute == outcome->attribute && negated == outcome->negated)))
            continue;
        const struct spiffe_id *peer = reading->request->peer;
        bool domains = attribute == ATTRIBUTE_PRINCIPAL && origin.trust_domains[negated];
        AUTO_FREE char *subject =
            domains && peer ? slice_dup(peer->trust_domain) : subject_of(reading->request, attribute);
        AUTO_BUFFER struct buffer text = {0};
        write_comparison(&text, values, domains, subject, outcome->passed != negated);
        AUTO_FREE char *field = xasprintf("%s.%s", origin.field, list_name(&origin, attribute, negated));
        add_remark(reading, entry, (struct origin){origin.object, .field = field}, buffer_text(&text));
    }
}

/* A rule is given up at the first clause that fails, so that is the last one in the trace. */
static bool is_in_last_clause(const struct authorization_trace *trace, const struct match_outcome *outcome)
{
    const struct match_outcome *end = trace->matches.items + trace->matches.len;
    for (const struct match_outcome *later = outcome; later < end; later++) {
        if (later->policy != outcome->policy || later->rule != outcome->rule)
            break;
        if (later->clause != outcome->clause)
            return false;
    }
    return true;
}

static void explain_rules(const struct reading *reading, const struct policy_outcome *outcome, struct origin origin,
                          json_t *entry)
{
    const struct policy *policy = outcome->policy;
    VECTOR_FOR_EACH (match, &reading->trace.matches) {
        if (match->policy == policy && (outcome->matched ? match->rule == outcome->rule && match->passed
                                                         : is_in_last_clause(&reading->trace, match)))
            explain_match(reading, match, entry);
    }
    struct policy_position rule = {(int)outcome->rule, -1, -1};
    if (policy->rule_count == 0)
        add_remark(reading, entry, origin, "has no rule that could match");
    else if (outcome->matched && json_array_size(JSON_AT(entry, "fields")) == 0 &&
             translator_policy_origin(reading->view->translator, policy->key, rule, &origin))
        add_remark(reading, entry, origin, "matches every connection");
}

/* Where a policy comes from. For a PeerAuthentication, *ret_strict says whether this port needs mutual TLS. */
static bool find_origin(const struct reading *reading, const struct policy *policy, struct origin *ret,
                        bool *ret_strict)
{
    const struct translator *translator = reading->view->translator;
    const struct workload *server = reading->request->workload;
    bool found = translator_policy_origin(translator, policy->key, whole_policy, ret);
    *ret_strict = (!found || ret->object.kind == KIND_PEER_AUTHENTICATION) &&
                  translator_strict_origin(translator, server->uid, reading->request->destination.port, ret);
    return found || *ret_strict;
}

static json_t *explain_policy(const struct reading *reading, const struct policy_outcome *outcome)
{
    const struct policy *policy = outcome->policy;
    if (translator_is_waypoint_denial(policy->key))
        return json_pack("{ss ss ss ss sb sb s[]}", "kind", "strictPolicy", "namespace", policy->namespace, "name",
                         policy->name, "action", "DENY", "dryRun", false, "matched", outcome->matched, "fields");
    struct origin origin;
    bool strict;
    if (!find_origin(reading, policy, &origin, &strict))
        origin = (struct origin){{KIND_AUTHORIZATION_POLICY, policy->namespace, policy->name}, .field = "spec"};
    json_t *entry = object_to_json(origin.object);
    json_object_update_new(entry,
                           json_pack("{ss sb sb s[]}", "action", policy->action == POLICY_DENY ? "DENY" : "ALLOW",
                                     "dryRun", policy->dry_run, "matched", outcome->matched, "fields"));
    if (origin.object.kind != KIND_PEER_AUTHENTICATION) {
        explain_rules(reading, outcome, origin, entry);
        return entry;
    }
    json_object_set_new(entry, "strict", json_boolean(strict));
    if (outcome->matched)
        add_remark(reading, entry, origin, "is STRICT, but the connection is plaintext");
    return entry;
}

static json_t *reason_for(const struct reading *reading, const struct decision *decision)
{
    if (!decision->policy)
        return json_string(decision->allowed ? "no policy denies it, and no ALLOW policy covers the server"
                                             : "an ALLOW policy covers the server, and none matches");
    if (translator_is_waypoint_denial(decision->policy->key))
        return json_string(
            "the server, or a service that leads to this port, lacks its waypoint, and strictPolicy is on");
    struct origin origin = {{KIND_AUTHORIZATION_POLICY, decision->policy->namespace, decision->policy->name},
                            .field = "spec"};
    bool strict;
    find_origin(reading, decision->policy, &origin, &strict);
    if (strict)
        return json_sprintf("%s requires mutual TLS", object_ref_to_text(origin.object).text);
    translator_policy_origin(reading->view->translator, decision->policy->key,
                             (struct policy_position){(int)decision->rule, -1, -1}, &origin);
    return json_sprintf("%s of %s %s it", origin.field, object_ref_to_text(origin.object).text,
                        decision->allowed ? "allows" : "denies");
}

static void note_other_decision(json_t *outcome, const char *condition, const struct reading *reading,
                                const struct decision *decision)
{
    AUTO_JSON json_t *reason = reason_for(reading, decision);
    outcome_add_note(outcome, "%s, it would be %s: %s", condition, decision->allowed ? "allowed" : "refused",
                     json_text(reason));
}

static void suggest_changes(const struct reading *reading, json_t *outcome)
{
    bool has_allow = false, is_allowed = false;
    VECTOR_FOR_EACH (item, &reading->trace.policies) {
        const struct policy *policy = item->policy;
        struct origin origin;
        bool strict;
        if (policy->dry_run)
            continue;
        has_allow |= policy->action == POLICY_ALLOW;
        is_allowed |= policy->action == POLICY_ALLOW && item->matched;
        if (policy->action != POLICY_DENY || !item->matched || !find_origin(reading, policy, &origin, &strict))
            continue;
        if (strict)
            suggest_joining(origin, reading->request, outcome);
        else if (translator_policy_origin(reading->view->translator, policy->key,
                                          (struct policy_position){(int)item->rule, -1, -1}, &origin))
            suggest_exemption(origin, reading->request, outcome);
    }
    if (has_allow && !is_allowed)
        suggest_allow_policy(reading->view, reading->request, outcome);
}

void explain_policies(const struct view *view, const struct authorization_request *request, json_t *outcome)
{
    struct reading reading = {.view = view, .request = request};
    struct verdict verdict = authorize(view->mesh, request, &reading.trace);
    json_object_set_new(outcome, "allowed", json_boolean(verdict.enforced.allowed));
    json_object_set_new(outcome, "reason", reason_for(&reading, &verdict.enforced));
    VECTOR_FOR_EACH (policy, &reading.trace.policies)
        json_array_append_new(JSON_AT(outcome, "policies"), explain_policy(&reading, policy));
    if (verdict.dry_run.allowed != verdict.enforced.allowed)
        note_other_decision(outcome, "without dry run", &reading, &verdict.dry_run);
    suggest_changes(&reading, outcome);
    authorization_trace_done(&reading.trace);
}

void explain_unenforced(const struct view *view, const struct authorization_request *request, json_t *outcome)
{
    struct verdict verdict = authorize(view->mesh, request, NULL);
    if (!verdict.enforced.allowed)
        note_other_decision(outcome, "if the server joined the mesh",
                            &(struct reading){.view = view, .request = request}, &verdict.enforced);
}

struct notice_sink {
    const struct view *view;
    json_t *notes;
};

static void add_notice(void *context, const struct notice *notice)
{
    struct notice_sink *sink = context;
    if (notice->cause == NOTICE_DRY_RUN) /* The policy's own line says so. */
        return;
    json_t *note = object_to_json(notice->object);
    json_object_update_new(note, new_remark(sink->view, notice->object, notice->field, notice->text));
    json_array_append_new(sink->notes, note);
}

void explain_notices(const struct view *view, const struct workload *server, json_t *outcome)
{
    struct notice_sink sink = {view, JSON_AT(outcome, "notes")};
    translator_policy_notices(view->translator, server->uid, add_notice, &sink);
}

void explain_destination_notices(const struct view *view, const struct service *service,
                                 const struct workload *workload, json_t *outcome)
{
    struct notice_sink sink = {view, JSON_AT(outcome, "notes")};
    translator_destination_notices(view->translator, service, workload, add_notice, &sink);
}
