#include "kube/conventions/enrolment.h"
#include "sandbox/plan/layout.h"
#include "sandbox/supervisor/objects.h"
#include "tests/unit/sandbox/objects.h"
#include "tests/unit/unit.h"

#define AUTO_PLAN AUTO(plan_free)
#define JOB(spec) "jobTemplate: {spec: {" spec TEMPLATE("a", "restartPolicy: Never, ") "}}"
#define CRON_JOB(spec, job)                                                                                            \
    "{apiVersion: batch/v1, kind: CronJob, metadata: {name: a}, spec: {schedule: '@daily', " spec JOB(job) "}}"

static const json_t *find(const struct plan *plan, enum kind kind, const char *name)
{
    const json_t *object =
        plan_find(plan, (struct object_ref){kind, kind_info(kind)->namespaced ? "default" : "", name});
    if (!object)
        fail_msg("the plan has no %s %s", kind_info(kind)->name, name);
    return object;
}

static const char *pod_ip(const struct plan *plan, const char *name)
{
    return JSON_TEXT(find(plan, KIND_POD, name), "status", "podIP");
}

static void assert_json(const json_t *value, const char *expected)
{
    AUTO_FREE char *text = json_dumps(value, JSON_COMPACT | JSON_SORT_KEYS | JSON_ENCODE_ANY);
    assert_string_equal(text ? text : "absent", expected);
}

TEST(test_workloads_make_and_spread_pods)
{
    static const struct {
        const char *yaml, *nodes;
    } cases[] = {
        {POD("a", "") POD("b", "") POD("c", ""), "121"},
        {POD("a", "") POD("b", "nodeName: node1, "), "21"},
        {WORKLOAD("Deployment", "a", "", ""), "1"},
        {WORKLOAD("Deployment", "a", "replicas: 0, ", ""), ""},
        {WORKLOAD("Deployment", "a", "replicas: 3, ", "nodeName: node2, "), "222"},
        {WORKLOAD("ReplicaSet", "a", "replicas: 2, ", "") POD("b", "nodeName: node1, ") POD("c", "nodeName: node1, "),
         "2111"},
        {WORKLOAD("StatefulSet", "a", "replicas: 3, serviceName: a, ", ""), "121"},
        {WORKLOAD("DaemonSet", "a", "", ""), "12"},
        {WORKLOAD("DaemonSet", "a", "", "nodeSelector: {kubernetes.io/hostname: node2}, "), "2"},
        {WORKLOAD("Deployment", "a", "replicas: 2, ", "nodeSelector: {kubernetes.io/hostname: node2}, "), "22"},
        {WORKLOAD("Deployment", "a", "replicas: 2, ", "nodeSelector: {pool: gpu}, "), "12"},
        {CRON_JOB("", "parallelism: 5, completions: 2, "), "12"},
        {CRON_JOB("suspend: true, ", ""), ""},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_PLAN struct plan *plan = must_plan(cases[i].yaml, false, NULL);
        AUTO_BUFFER struct buffer nodes = {0};
        VECTOR_FOR_EACH (pod, &plan->pods)
            buffer_add_text(&nodes, JSON_TEXT((*pod)->object, "spec", "nodeName") + strlen("node"));
        if (!text_equal(buffer_text(&nodes), cases[i].nodes))
            fail_msg("case %zu: pods are on nodes \"%s\", not \"%s\"", i, buffer_text(&nodes), cases[i].nodes);
    }
}

TEST(test_pods_look_as_their_controllers_would_make_them)
{
    AUTO_PLAN struct plan *plan =
        must_plan(WORKLOAD("Deployment", "a", "", "")
                      WORKLOAD("StatefulSet", "db", "serviceName: peers, ordinals: {start: 3}, ", "")
                          POD("host", "hostNetwork: true, nodeName: node2, "),
                  true, NULL);
    const json_t *pod = plan->pods.items[0]->object;
    AUTO_FREE char *owner = xasprintf("a-%s", object_label(pod, "pod-template-hash"));
    assert_string_equal(JSON_TEXT(json_array_get(JSON_AT(pod, "metadata", "ownerReferences"), 0), "name"), owner);
    assert_string_equal(JSON_TEXT(pod, "spec", "serviceAccountName"), "default");
    assert_json(JSON_AT(pod, "status", "podIPs"), "[{\"ip\":\"10.244.1.2\"},{\"ip\":\"fd00:10:244:1::2\"}]");
    assert_string_equal(JSON_TEXT(find(plan, KIND_POD, "db-3"), "spec", "subdomain"), "peers");
    assert_string_equal(pod_ip(plan, "host"), "172.18.0.2");
}

TEST(test_only_undeclared_namespaces_are_enrolled)
{
    AUTO_PLAN struct plan *plan =
        must_plan("{apiVersion: v1, kind: Namespace, metadata: {name: plain}}\n---\n"
                  "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: implied}}",
                  false, NULL);
    assert_string_equal(object_label(find(plan, KIND_NAMESPACE, "implied"), DATAPLANE_MODE_LABEL), "ambient");
    assert_string_equal(object_label(find(plan, KIND_NAMESPACE, "default"), DATAPLANE_MODE_LABEL), "ambient");
    assert_string_equal(object_label(find(plan, KIND_NAMESPACE, "plain"), DATAPLANE_MODE_LABEL), "");
    assert_string_equal(object_label(find(plan, KIND_NAMESPACE, "istio-system"), DATAPLANE_MODE_LABEL), "");
}

TEST(test_order_does_not_matter)
{
    AUTO_PLAN struct plan *one = must_plan(POD("a", "") SERVICE("a", "") POD("b", "") SERVICE("b", ""), false, NULL);
    AUTO_PLAN struct plan *other = must_plan(SERVICE("b", "") POD("b", "") SERVICE("a", "") POD("a", ""), false, NULL);
    assert_true(json_equal(one->objects, other->objects));
}

TEST(test_what_stays_keeps_its_address_and_what_is_new_gets_an_unused_one)
{
    AUTO_PLAN struct plan *first =
        must_plan(POD("b", "") POD("c", "") POD("gone", "") POD("changed", "") SERVICE("b", ""), false, NULL);
    AUTO_PLAN struct plan *second = must_plan(POD("a", "") POD("b", "") POD("c", "") POD("changed", "hostname: x, ")
                                                  SERVICE("a", "") SERVICE("b", ""),
                                              false, first);
    assert_true(json_equal(find(first, KIND_POD, "b"), find(second, KIND_POD, "b")));
    assert_true(json_equal(find(first, KIND_POD, "c"), find(second, KIND_POD, "c")));
    assert_true(json_equal(find(first, KIND_SERVICE, "b"), find(second, KIND_SERVICE, "b")));
    assert_string_equal(JSON_TEXT(find(second, KIND_SERVICE, "a"), "spec", "clusterIP"), "10.96.0.12");
    VECTOR_FOR_EACH (old, &first->pods) {
        assert_string_not_equal(JSON_TEXT((*old)->object, "status", "podIP"), pod_ip(second, "a"));
        assert_string_not_equal(JSON_TEXT((*old)->object, "status", "podIP"), pod_ip(second, "changed"));
    }
}

TEST(test_a_full_node_can_replace_all_its_pods)
{
    AUTO_PLAN struct plan *first = must_plan(WORKLOAD("Deployment", "a", "replicas: 480, ", ""), false, NULL);
    AUTO_PLAN struct plan *second = must_plan(WORKLOAD("Deployment", "b", "replicas: 480, ", ""), false, first);
    AUTO_JSON json_t *ips = json_object();
    VECTOR_FOR_EACH (pod, &second->pods) {
        assert_in_range((*pod)->host, LAYOUT_FIRST_POD_HOST, LAYOUT_LAST_POD_HOST);
        json_object_set_new(ips, JSON_TEXT((*pod)->object, "status", "podIP"), json_true());
    }
    assert_int_equal(json_object_size(ips), 480);
}

TEST(test_service_addresses)
{
    static const struct {
        const char *yaml;
        bool dual_stack;
        const char *ips;
    } cases[] = {
        {SERVICE("a", ""), true, "[\"10.96.0.11\"]"},
        {SERVICE("a", "") SERVICE("b", "clusterIP: 10.96.0.11, "), false, "[\"10.96.0.12\"]"},
        {SERVICE("a", "clusterIP: 10.100.3.4, "), false, "[\"10.100.3.4\"]"},
        {SERVICE("a", "clusterIP: None, "), false, "[\"None\"]"},
        {SERVICE("a", "type: ExternalName, externalName: example.com, "), false, "absent"},
        {SERVICE("a", "ipFamilyPolicy: PreferDualStack, "), false, "[\"10.96.0.11\"]"},
        {SERVICE("a", "ipFamilyPolicy: PreferDualStack, "), true, "[\"10.96.0.11\",\"fd00:10:96::c\"]"},
        {SERVICE("a", "ipFamilies: [IPv6], "), true, "[\"fd00:10:96::b\"]"},
        {SERVICE("a", "ipFamilyPolicy: RequireDualStack, ipFamilies: [IPv6, IPv4], "), true,
         "[\"fd00:10:96::b\",\"10.96.0.12\"]"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_PLAN struct plan *plan = must_plan(cases[i].yaml, cases[i].dual_stack, NULL);
        assert_json(JSON_AT(find(plan, KIND_SERVICE, "a"), "spec", "clusterIPs"), cases[i].ips);
    }
}

TEST(test_refusals_name_the_object_and_the_field)
{
    static const struct {
        const char *yaml, *field, *cause;
    } cases[] = {
        {POD("x", "nodeName: node3, "), "spec.nodeName", "the sandbox has node1 to node2"},
        {"{apiVersion: v1, kind: Node, metadata: {name: x}}", "metadata.name", "there is no node x"},
        {WORKLOAD("Deployment", "x", "replicas: 481, ", ""), "spec", "a node holds 240 pods"},
        {WORKLOAD("Deployment", "x", "replicas: 2000000000, ", ""), "spec.replicas", "more than 150000 pods"},
        {SERVICE("x", "ipFamilyPolicy: RequireDualStack, "), "spec", "--dual-stack"},
        {SERVICE("x", "clusterIP: 10.96.0.10, "), "spec.clusterIP", "in use by the sandbox itself"},
        {SERVICE("x", "clusterIP: 10.244.2.9, "), "spec.clusterIP", "in use by the sandbox itself"},
        {SERVICE("a", "clusterIP: 10.96.1.1, ") SERVICE("x", "clusterIP: 10.96.1.1, "), "spec.clusterIP",
         "in use by Service default/a"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_JSON json_t *manifests = parse_manifests(cases[i].yaml);
        struct plan *plan = NULL;
        struct plan_fault fault = {0};
        assert_fails(plan_make(&(struct plan_options){.node_count = 2}, manifests, NULL, &plan, &fault),
                     cases[i].cause);
        assert_string_equal(object_name(fault.manifest), "x");
        assert_string_equal(fault.field, cases[i].field);
    }
    AUTO_JSON json_t *clash = parse_manifests(POD("db-0", "") WORKLOAD("StatefulSet", "db", "serviceName: db, ", ""));
    json_t *objects = NULL;
    assert_fails(plan_settled_cluster(clash, &objects), "Pod default/db-0: metadata.name: another object also makes");
}

TEST(test_a_kind_from_a_later_release_is_refused)
{
    AUTO_JSON json_t *manifests = json_pack("[{ss}]", "kind", "Novelty");
    struct object_change change = {.manifests = manifests};
    assert_fails(objects_change(&(struct objects){0}, &(struct plan_options){.node_count = 1}, NULL, &change),
                 "does not know the kind \"Novelty\"");
    json_decref(change.missing);
}

static json_t *settled(const char *yaml, const char *kind)
{
    AUTO_JSON json_t *manifests = parse_manifests(yaml), *objects = NULL;
    assert_ok(plan_settled_cluster(manifests, &objects));
    json_t *found = json_array();
    for (size_t i = 0; i < json_array_size(objects); i++) {
        if (text_equal(JSON_TEXT(json_array_get(objects, i), "kind"), kind))
            json_array_append(found, json_array_get(objects, i));
    }
    return found;
}

TEST(test_a_settled_cluster_is_what_the_manifests_need)
{
    AUTO_JSON json_t *pods = settled(POD("a", "nodeName: ip-10-0-1-5.ec2.internal, ") POD("b", "hostNetwork: true, ")
                                         SERVICE("a", "ipFamilies: [IPv6], "),
                                     "Pod");
    assert_int_equal(json_array_size(JSON_AT(json_array_get(pods, 0), "status", "podIPs")), 2);
    assert_string_equal(object_annotation(json_array_get(pods, 0), REDIRECTION_ANNOTATION), "enabled");
    assert_string_equal(object_annotation(json_array_get(pods, 1), REDIRECTION_ANNOTATION), "");
    AUTO_JSON json_t *nodes = settled(WORKLOAD("Deployment", "a", "replicas: 481, ", ""), "Node");
    assert_int_equal(json_array_size(nodes), 3);
}

TEST(test_an_export_keeps_its_pods_and_gains_none)
{
    static const char yaml[] = WORKLOAD("ReplicaSet", "a", "replicas: 1, ", "")
        POD("new", "nodeName: node1, ") "---\n{apiVersion: v1, kind: Pod, spec: {" CONTAINERS
                                        "}, status: {phase: Running, podIP: 10.244.1.2}, metadata:"
                                        " {name: a-x7k2p, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, "
                                        "name: a, uid: u, controller: true}]}}";
    AUTO_JSON json_t *pods = settled(yaml, "Pod");
    assert_int_equal(json_array_size(pods), 2);
    assert_string_equal(JSON_TEXT(json_array_get(pods, 0), "status", "podIP"), "10.244.1.2");
    assert_string_equal(JSON_TEXT(json_array_get(pods, 1), "status", "podIP"), "10.244.1.3");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_workloads_make_and_spread_pods),
        cmocka_unit_test(test_pods_look_as_their_controllers_would_make_them),
        cmocka_unit_test(test_only_undeclared_namespaces_are_enrolled),
        cmocka_unit_test(test_order_does_not_matter),
        cmocka_unit_test(test_what_stays_keeps_its_address_and_what_is_new_gets_an_unused_one),
        cmocka_unit_test(test_a_full_node_can_replace_all_its_pods),
        cmocka_unit_test(test_service_addresses),
        cmocka_unit_test(test_refusals_name_the_object_and_the_field),
        cmocka_unit_test(test_a_kind_from_a_later_release_is_refused),
        cmocka_unit_test(test_a_settled_cluster_is_what_the_manifests_need),
        cmocka_unit_test(test_an_export_keeps_its_pods_and_gains_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
