/* Policies that are valid, but name what is not there. */
#include "cli/analyze/analysis.h"

#include "kube/pod_ports.h"
#include "kube/selector.h"

static const struct finding_type no_such_namespace = {"IST0101", FINDING_ERROR,
                                                      "correct the name, or create the namespace"};
static const struct finding_type selects_nothing = {"IST0127", FINDING_WARNING,
                                                    "match the pods' labels, and put their namespace in the mesh"};
static const struct finding_type selects_gateway = {"IST0166", FINDING_WARNING, "name the Gateway in targetRefs"};
static const struct finding_type service_port_named = {"LAT0120", FINDING_WARNING,
                                                       "name the port that the pod listens on"};
static const struct finding_type no_such_principal = {"LAT0121", FINDING_WARNING,
                                                      "correct it; 'lateen why' shows a client's identity"};

struct subject {
    struct analysis *analysis;
    struct object_ref ref;
    json_t *pods; /* Those of the mesh that it covers. */
};

static void find_pods(struct subject *subject, const json_t *policy)
{
    struct analysis *analysis = subject->analysis;
    const json_t *wanted = JSON_AT(policy, "spec", "selector", "matchLabels");
    bool is_root =
        text_equal(subject->ref.namespace, translator_get_settings(analysis->view.translator)->root_namespace);
    size_t outside = 0;
    const json_t *gateway = NULL;
    JSON_FOR_EACH (pod, is_root ? analysis->objects[KIND_POD]
                                : JSON_AT(analysis->pods_by_namespace, subject->ref.namespace)) {
        if (!labels_include(object_labels(pod), wanted))
            continue;
        if (wanted && *object_label(pod, "gateway.networking.k8s.io/gateway-name"))
            gateway = pod;
        else if (pod_is_in_mesh(pod))
            json_array_append(subject->pods, pod);
        else
            outside++;
    }
    struct place place = place_in(subject->ref, wanted ? "spec.selector" : NULL);
    struct finding_type type = unless_partial(analysis, selects_nothing);
    if (gateway)
        findings_add(&analysis->findings, &selects_gateway, place, "it matches %s, a pod of a Gateway",
                     object_name(gateway));
    else if (json_array_size(subject->pods) == 0 && (wanted || !is_root))
        findings_add(&analysis->findings, &type, place, "%s",
                     outside > 0 ? "the pods that it covers are outside the mesh, so it is not enforced"
                                 : "it covers no pod");
}

static bool matches_pattern(const char *pattern, const char *name)
{
    struct slice stem = slice_of_text(pattern);
    if (slice_take_prefix(&stem, "*"))
        return slice_ends_with(slice_of_text(name), pattern + 1);
    return slice_take_suffix(&stem, "*") ? strncmp(name, pattern, stem.len) == 0 : text_equal(pattern, name);
}

static void check_namespace(const struct subject *subject, const char *field, const char *pattern)
{
    JSON_FOR_EACH (namespace, subject->analysis->objects[KIND_NAMESPACE]) {
        if (matches_pattern(pattern, object_name(namespace)))
            return;
    }
    struct finding_type type = unless_partial(subject->analysis, no_such_namespace);
    findings_add(&subject->analysis->findings, &type, place_in(subject->ref, field), "no namespace matches \"%s\"",
                 pattern);
}

static bool has_account(const struct analysis *analysis, const struct spiffe_id *id)
{
    AUTO_FREE char *namespace = slice_dup(id->namespace);
    JSON_FOR_EACH (pod, JSON_AT(analysis->pods_by_namespace, namespace)) {
        if (slice_is(id->service_account, pod_spec_service_account(JSON_AT(pod, "spec"))))
            return true;
    }
    JSON_FOR_EACH (account, analysis->objects[KIND_SERVICE_ACCOUNT]) {
        if (text_equal(object_namespace(account), namespace) && slice_is(id->service_account, object_name(account)))
            return true;
    }
    return false;
}

static void check_principal(const struct subject *subject, const char *field, const char *principal)
{
    struct analysis *analysis = subject->analysis;
    AUTO_FREE char *uri = xasprintf(SPIFFE_SCHEME "%s", principal);
    struct spiffe_id id;
    if (strchr(principal, '*') || !spiffe_parse(slice_of_text(uri), &id) ||
        !slice_is(id.trust_domain, translator_get_settings(analysis->view.translator)->trust_domain) ||
        has_account(analysis, &id))
        return;
    /* Files often leave out the clients, which are another team's. */
    AUTO_FREE char *namespace = slice_dup(id.namespace);
    struct finding_type type = no_such_principal;
    if (analysis->view.site.planned && !JSON_AT(analysis->pods_by_namespace, namespace))
        type.level = FINDING_INFO;
    findings_add(&analysis->findings, &type, place_in(subject->ref, field), "namespace %s has no service account %.*s",
                 namespace, SLICE_ARGS(id.service_account));
}

static bool pod_declares_port(const json_t *pod, uint16_t number)
{
    struct port_cursor cursor = {0};
    for (const json_t *port; (port = pod_next_port(pod, &cursor));) {
        if (json_integer_value(JSON_AT(port, "containerPort")) == number)
            return true;
    }
    return false;
}

static void check_port(const struct subject *subject, const char *field, const char *text)
{
    const struct mesh_index *mesh = subject->analysis->view.mesh;
    const struct service *suspect = NULL;
    uint16_t number, target = 0;
    if (!port_parse(slice_of_text(text), &number))
        return;
    JSON_FOR_EACH (pod, subject->pods) {
        const struct workload *workload = mesh_local_workload(mesh, object_namespace(pod), object_name(pod),
                                                              pod_spec_service_account(JSON_AT(pod, "spec")));
        if (pod_declares_port(pod, number))
            return;
        for (uint32_t i = 0; workload && i < workload->service_count; i++) {
            const struct service *service = mesh_service(mesh, workload->services[i].service_key);
            if (!service)
                continue;
            if (service_targets_port(service, &workload->services[i], number))
                return;
            uint16_t leads_to = service_target_port(service, &workload->services[i], number);
            if (leads_to != 0) {
                suspect = service;
                target = leads_to;
            }
        }
    }
    if (suspect)
        findings_add(&subject->analysis->findings, &service_port_named, place_in(subject->ref, field),
                     "%u is the port of service %s/%s, but a policy sees its target, %u", number, suspect->namespace,
                     suspect->name, target);
}

static void check_rule(const struct subject *subject, const json_t *rule, size_t rule_index)
{
    static const struct {
        const char *section, *item, *list;
        void (*check)(const struct subject *subject, const char *field, const char *value);
    } lists[] = {
        {"from", "source", "namespaces", check_namespace}, {"from", "source", "notNamespaces", check_namespace},
        {"from", "source", "principals", check_principal}, {"from", "source", "notPrincipals", check_principal},
        {"to", "operation", "ports", check_port},          {"to", "operation", "notPorts", check_port},
    };
    for (size_t i = 0; i < ARRAY_LEN(lists); i++) {
        JSON_FOR_EACH (entry, JSON_AT(rule, lists[i].section)) {
            JSON_FOR_EACH (value, JSON_AT(entry, lists[i].item, lists[i].list)) {
                AUTO_FREE char *field = xasprintf("spec.rules[%zu].%s[%zu].%s.%s[%zu]", rule_index, lists[i].section,
                                                  entry_index, lists[i].item, lists[i].list, value_index);
                lists[i].check(subject, field, json_text(value));
            }
        }
    }
}

static void check_policy(struct analysis *analysis, enum kind kind, const json_t *policy)
{
    AUTO_JSON json_t *pods = json_array();
    struct subject subject = {analysis, object_ref_of(kind, policy), pods};
    check_annotations(analysis, subject.ref, JSON_AT(policy, "metadata"), "metadata", kind);
    if (!translator_is_addressed_by(analysis->view.translator, policy))
        return;
    if (!JSON_AT(policy, "spec", "targetRef") && !JSON_AT(policy, "spec", "targetRefs"))
        find_pods(&subject, policy);
    JSON_FOR_EACH (rule, JSON_AT(policy, "spec", "rules"))
        check_rule(&subject, rule, rule_index);
    const char *port;
    json_t *mode;
    json_object_foreach (JSON_AT(policy, "spec", "portLevelMtls"), port, mode) {
        AUTO_FREE char *field = xasprintf("spec.portLevelMtls.%s", port);
        check_port(&subject, field, port);
    }
}

void check_policies(struct analysis *analysis)
{
    JSON_FOR_EACH (policy, analysis->objects[KIND_AUTHORIZATION_POLICY])
        check_policy(analysis, KIND_AUTHORIZATION_POLICY, policy);
    JSON_FOR_EACH (policy, analysis->objects[KIND_PEER_AUTHENTICATION])
        check_policy(analysis, KIND_PEER_AUTHENTICATION, policy);
}
