#include "cli/why/explanation.h"

#include "kube/schema/formats.h"

/* They differ between a workload's pods, or from one roll-out to the next. */
#define PASSING_LABELS                                                                                                 \
    "pod-template-hash controller-revision-hash pod-template-generation statefulset.kubernetes.io/pod-name "           \
    "apps.kubernetes.io/pod-index controller-uid job-name batch.kubernetes.io/controller-uid "                         \
    "batch.kubernetes.io/job-name batch.kubernetes.io/job-completion-index app.kubernetes.io/version helm.sh/chart"

static bool is_selected_by(json_t *policies, const char *key)
{
    const char *name;
    json_t *policy;
    json_object_foreach (policies, name, policy) {
        if (JSON_AT(policy, "spec", "selector", "matchLabels", key) ||
            JSON_AT(policy, "spec", "podSelector", "matchLabels", key))
            return true;
    }
    return false;
}

/* It takes in no pod that `policies` leave alone, which it would shut to everybody else. They may be NULL. */
static json_t *select_alike(const json_t *pod, json_t *policies)
{
    json_t *labels = json_object(), *value;
    const char *key;
    json_object_foreach (object_labels(pod), key, value) {
        if (!words_include(PASSING_LABELS, key) || is_selected_by(policies, key))
            json_object_set(labels, key, value);
    }
    if (json_object_size(labels) == 0)
        json_object_update(labels, object_labels(pod));
    return json_pack("{so}", "matchLabels", labels);
}

static void add(json_t *outcome, json_t *suggestion)
{
    json_array_append_new(JSON_AT(outcome, "suggestions"), suggestion);
}

/* As a policy names the client. */
static json_t *client_of(const struct authorization_request *request)
{
    AUTO_FREE char *principal = request->peer ? principal_of(request->peer) : NULL;
    return json_string(principal ? principal : ip_addr_to_text(&request->source).text);
}

/* Applying the suggestion must not replace a policy that is there. */
static json_t *new_manifest(const struct view *view, enum kind kind, const char *namespace, const char *stem)
{
    AUTO_FREE char *name = xasprintf("%.200s", stem);
    for (int number = 2; view_recall_one(view, (struct object_ref){kind, namespace, name}); number++) {
        free(name);
        name = xasprintf("%.200s-%d", stem, number);
    }
    return object_new((struct object_ref){kind, namespace, name});
}

void suggest_allow_policy(const struct view *view, const struct authorization_request *request, json_t *outcome)
{
    const struct workload *server = request->workload;
    enum kind kind = translator_workload_kind(view->translator, server);
    const json_t *object = view_recall_one(view, (struct object_ref){kind, server->namespace, server->name});
    struct slice account = request->peer ? request->peer->service_account : SLICE_LITERAL("plaintext");
    AUTO_FREE char *stem = xasprintf("allow-%.*s-to-%s", SLICE_ARGS(account), text_or(server->workload_name, "pods"));
    json_t *manifest = new_manifest(view, KIND_AUTHORIZATION_POLICY, server->namespace, stem);
    json_t *spec = json_ensure_object(manifest, "spec");
    bool has_labels = json_object_size(object_labels(object)) > 0;
    if (has_labels)
        json_object_set_new(spec, "selector",
                            select_alike(object, view_recall(view, KIND_AUTHORIZATION_POLICY, server->namespace)));
    json_object_set_new(spec, "rules",
                        json_pack("[{s[{s{s[o]}}] s[{s{s[o]}}]}]", "from", "source",
                                  request->peer ? "principals" : "ipBlocks", client_of(request), "to", "operation",
                                  "ports", json_sprintf("%u", request->destination.port)));
    add(outcome, json_pack("{so so}", "text",
                           json_sprintf("apply this policy%s%s:",
                                        has_labels ? "" : ", which covers the namespace, as the server has no labels",
                                        request->peer ? "" : ", which holds while the client keeps its address"),
                           "manifest", manifest));
}

void suggest_exemption(struct origin rule, const struct authorization_request *request, json_t *outcome)
{
    json_t *text = json_sprintf("no ALLOW outranks a DENY, so add this to %s.when of %s:", rule.field,
                                object_ref_to_text(rule.object).text);
    add(outcome, json_pack("{so ss ss ss so s[{ss s[o]}]}", "text", text, "kind", kind_info(rule.object.kind)->name,
                           "namespace", rule.object.namespace, "name", rule.object.name, "field",
                           json_sprintf("%s.when", rule.field), "condition", "key",
                           request->peer ? "source.principal" : "source.ip", "notValues", client_of(request)));
}

void suggest_joining(struct origin strictness, const struct authorization_request *request, json_t *outcome)
{
    json_t *text =
        json_sprintf("bring the client into the mesh with the label istio.io/dataplane-mode=ambient; or make "
                     "port %u PERMISSIVE, in portLevelMtls of %s",
                     request->destination.port,
                     strstr(strictness.field, "portLevelMtls") ? object_ref_to_text(strictness.object).text
                                                               : "a PeerAuthentication that selects the server");
    add(outcome, json_pack("{so}", "text", text));
}

static json_t *peer_for(const struct network_end *end)
{
    if (!end->pod || json_is_true(JSON_AT(end->pod, "spec", "hostNetwork")))
        return json_pack("{s{so}}", "ipBlock", "cidr",
                         json_sprintf("%s/%d", ip_addr_to_text(&end->ip).text, end->ip.len * 8));
    return json_pack("{s{s{ss}} so}", "namespaceSelector", "matchLabels", "kubernetes.io/metadata.name",
                     object_namespace(end->pod), "podSelector", select_alike(end->pod, NULL));
}

void suggest_network_policy(const struct view *view, enum network_direction direction,
                            const struct network_connection *connection, json_t *outcome)
{
    bool is_ingress = direction == NETWORK_INGRESS;
    const json_t *pod = (is_ingress ? connection->server : connection->client).pod;
    AUTO_FREE char *stem = xasprintf("allow-%s-%u", network_direction_name(direction), connection->port);
    json_t *manifest = new_manifest(view, KIND_NETWORK_POLICY, object_namespace(pod), stem);
    json_object_set_new(
        manifest, "spec",
        json_pack("{so s[s] s[{s[o] s[{si}]}]}", "podSelector",
                  select_alike(pod, view_recall(view, KIND_NETWORK_POLICY, object_namespace(pod))), "policyTypes",
                  is_ingress ? "Ingress" : "Egress", network_direction_name(direction), is_ingress ? "from" : "to",
                  peer_for(is_ingress ? &connection->client : &connection->server), "ports", "port", connection->port));
    add(outcome, json_pack("{ss so}", "text", "apply this NetworkPolicy:", "manifest", manifest));
}
