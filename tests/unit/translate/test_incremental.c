/* After any history of changes and flushes, a translator has said what a new one says of the same objects, whatever
 * their order, and wants the same conditions on them. The world is small so that objects collide often. */
#include "mirror.h"

#include "base/random.h"

enum { SEEDS = 6, STEPS = 400 };

#define PICK(...) ((const char *const[]){__VA_ARGS__}[random_below(ARRAY_LEN(((const char *const[]){__VA_ARGS__})))])

static const char *pick_labels(void)
{
    return PICK("{app: a}", "{app: b}", "{tier: web}", "{app: a, tier: web}", "{app: b, tier: web}", "{}");
}

static const char *pick_mode(void)
{
    return PICK("STRICT", "PERMISSIVE", "UNSET");
}

static const char *pick_waypoint(void)
{
    return PICK("", "", "istio.io/use-waypoint: a", "istio.io/use-waypoint: none",
                "istio.io/use-waypoint: b, istio.io/use-waypoint-namespace: bank",
                "istio.io/use-waypoint: a, istio.io/use-waypoint-canary: b",
                "gateway.networking.k8s.io/gateway-name: a");
}

static const char *pick_metadata(void)
{
    return PICK("creationTimestamp: '2030-01-01T00:00:00Z'", "creationTimestamp: '2031-01-01T00:00:00Z'", "uid: u");
}

static char *random_pod(void)
{
    const char *labels = pick_labels(), *waypoint = pick_waypoint(), *node = PICK("a", "b", "''"),
               *port = PICK("8080", "9090");
    return xasprintf("{metadata: {uid: u, labels: {<<: %s, %s}}, spec: {nodeName: %s, containers: [ports: [{name: web, "
                     "containerPort: "
                     "%s}]]}, status: %s}",
                     labels, waypoint, node, port,
                     PICK("{podIP: 10.0.0.1}", "{podIP: 10.0.0.2}", "{}", "{phase: Failed}"));
}

static char *random_service(void)
{
    const char *waypoint = pick_waypoint(), *selector = pick_labels(), *name = PICK("web", "''"),
               *target = PICK("80", "81", "web", "other");
    return xasprintf(
        "{metadata: {labels: {%s}}, spec: {selector: %s, ports: [{name: %s, port: 80, targetPort: %s}], %s}}", waypoint,
        selector, name, target, PICK("clusterIP: 10.96.0.1", "clusterIP: None", "type: ExternalName"));
}

static char *random_slice(void)
{
    const char *service = PICK("a", "b"), *port = PICK("{name: web, port: 1}", "{name: web, port: 2}", "{port: 3}");
    const char *first =
        PICK("addresses: [10.9.0.1]", "targetRef: {kind: Pod, name: a}", "targetRef: {kind: Pod, name: a, uid: v}");
    return xasprintf("{metadata: {labels: {kubernetes.io/service-name: %s}}, ports: [%s], endpoints: [%s, %s]}",
                     service, port, first,
                     PICK("", "addresses: [10.9.0.2]", "targetRef: {kind: Pod, name: b, namespace: shop, uid: u}"));
}

static char *random_service_entry(void)
{
    const char *metadata = pick_metadata(), *labels = pick_labels(), *waypoint = pick_waypoint();
    const char *hosts = PICK("x.com", "x.com, y.com", "a.shop.svc.cluster.local, y.com");
    const char *members = PICK(
        "resolution: DNS", "resolution: NONE, addresses: [10.8.0.0/16]",
        "resolution: STATIC, workloadSelector: {labels: {app: a}}",
        "resolution: STATIC, endpoints: [address: 10.9.0.1, {address: 10.9.0.2, labels: {istio.io/use-waypoint: a}}]");
    return xasprintf("{metadata: {%s, labels: {<<: %s, %s}}, spec: {hosts: [%s], ports: [{name: web, number: 80}], "
                     "%s}, status: {%s}}",
                     metadata, labels, waypoint, hosts, members,
                     PICK("", "addresses: [{host: x.com, value: 240.240.0.1}]"));
}

static char *random_workload_entry(void)
{
    const char *labels = pick_labels(), *waypoint = pick_waypoint();
    return xasprintf("{metadata: {labels: {%s}}, spec: {address: 10.9.0.1, labels: %s, ports: {%s}}}", waypoint, labels,
                     PICK("", "web: 7"));
}

/* Serves for a class too. */
static char *random_gateway(void)
{
    const char *metadata = PICK("", "labels: {istio.io/waypoint-for: all}", "labels: {istio.io/waypoint-for: workload}",
                                "annotations: {ambient.istio.io/waypoint-inbound-binding: PROXY/1}");
    const char *from = PICK("from: Same", "from: All", "from: Selector, selector: {matchLabels: {team: a}}");
    return xasprintf("{metadata: {%s}, spec: {gatewayClassName: a, listeners: [{port: 15008, protocol: HBONE, "
                     "allowedRoutes: {namespaces: {%s}}}]}, status: {addresses: [%s]}}",
                     metadata, from, PICK("", "value: 10.96.0.8", "value: 10.96.0.9"));
}

static char *random_namespace(void)
{
    const char *annotation =
        PICK("", "networking.istio.io/traffic-distribution: PreferClose", "istio.io/use-waypoint-canary-weight: '5'");
    const char *label = PICK("other: x", "topology.istio.io/network: w", "team: a");
    return xasprintf("metadata: {annotations: {%s}, labels: {%s, %s}}", annotation, label, pick_waypoint());
}

static char *random_policy(enum kind kind)
{
    const char *metadata =
        PICK("creationTimestamp: '2030-01-01T00:00:00Z'", "creationTimestamp: '2031-01-01T00:00:00Z'",
             "labels: {istio.io/rev: other}", "annotations: {istio.io/dry-run: 'true'}", "");
    const char *labels = pick_labels(), *mode = pick_mode();
    AUTO_FREE char *selector = random_below(3) ? xasprintf("selector: {matchLabels: %s}, ", labels) : xstrdup("");
    if (kind == KIND_AUTHORIZATION_POLICY && random_below(4) == 0)
        return xasprintf("spec: {targetRef: {kind: %s, name: a}}",
                         PICK("Service", "ServiceEntry", "Gateway", "GatewayClass"));
    if (kind == KIND_AUTHORIZATION_POLICY)
        return xasprintf("{metadata: {%s}, spec: {%saction: %s, rules: [{}]}}", metadata, selector,
                         PICK("ALLOW", "DENY", "AUDIT"));
    bool has_ports = *selector && !text_equal(labels, "{}");
    AUTO_FREE char *ports = has_ports ? xasprintf("portLevelMtls: {80: {mode: %s}}", pick_mode()) : xstrdup("");
    return xasprintf("{metadata: {%s}, spec: {%smtls: {mode: %s}, %s}}", metadata, selector, mode, ports);
}

static char *random_body(enum kind kind)
{
    switch (kind) {
    case KIND_NAMESPACE:
        return random_namespace();
    case KIND_NODE:
        return xasprintf("metadata: {labels: {%s: x}}", PICK("topology.kubernetes.io/zone", "topology.istio.io/subzone",
                                                             "topology.kubernetes.io/region"));
    case KIND_POD:
        return random_pod();
    case KIND_SERVICE:
        return random_service();
    case KIND_ENDPOINT_SLICE:
        return random_slice();
    case KIND_SERVICE_ENTRY:
        return random_service_entry();
    case KIND_WORKLOAD_ENTRY:
        return random_workload_entry();
    case KIND_GATEWAY:
    case KIND_GATEWAY_CLASS:
        return random_gateway();
    default:
        return random_policy(kind);
    }
}

static void change_something(struct translator *translator, json_t *objects)
{
    static const enum kind kinds[] = {KIND_NAMESPACE,
                                      KIND_NODE,
                                      KIND_POD,
                                      KIND_POD,
                                      KIND_SERVICE,
                                      KIND_SERVICE,
                                      KIND_ENDPOINT_SLICE,
                                      KIND_SERVICE_ENTRY,
                                      KIND_WORKLOAD_ENTRY,
                                      KIND_GATEWAY,
                                      KIND_GATEWAY_CLASS,
                                      KIND_AUTHORIZATION_POLICY,
                                      KIND_PEER_AUTHENTICATION,
                                      KIND_PEER_AUTHENTICATION};
    enum kind kind = kinds[random_below(ARRAY_LEN(kinds))];
    const char *namespace = PICK("istio-system", "shop", "bank");
    AUTO_FREE char *name = xasprintf("%s/%s", namespace, kind == KIND_NAMESPACE ? namespace : PICK("a", "b"));
    AUTO_FREE char *body = random_body(kind);
    AUTO_JSON json_t *object = make_object(kind, name, body);
    AUTO_FREE char *key = object_ref_key(object_ref_of(kind, object));
    if (random_below(4) == 0) {
        translator_delete(translator, object_ref_of(kind, object));
        json_object_del(objects, key);
    } else {
        assert_ok(translator_put(translator, kind, object));
        json_object_set(objects, key, object);
    }
}

static void put_shuffled(struct translator *translator, json_t *objects)
{
    AUTO_JSON json_t *shuffled = json_array();
    const char *key;
    json_t *object;
    json_object_foreach (objects, key, object)
        json_array_insert(shuffled, random_below(json_array_size(shuffled) + 1), object);
    size_t i;
    json_array_foreach (shuffled, i, object) {
        enum kind kind = 0;
        assert_true(kind_parse(JSON_TEXT(object, "kind"), &kind));
        assert_ok(translator_put(translator, kind, object));
    }
}

/* As the writer would, but into `conditions`, by each object's key. */
static void follow_statuses(struct translator *translator, json_t *conditions)
{
    for (struct stale_status stale; translator_take_stale_status(translator, &stale);) {
        AUTO_FREE char *key = object_ref_key(stale.ref);
        AUTO_STATUS_PATCH struct status_patch patch = translator_plan_status(translator, stale.ref, 0);
        json_object_set_new(conditions, key, json_pack("[O*]", JSON_AT(patch.merge, "status", "conditions")));
    }
}

static const char *find_difference(json_t *wanted, const json_t *found)
{
    const char *key;
    json_t *value;
    json_object_foreach (wanted, key, value) {
        if (!json_equal(value, json_object_get(found, key)))
            return key;
    }
    return NULL;
}

TEST(test_history_does_not_matter)
{
    static const char *const configs[] = {
        "", "strictPolicy: true",
        "{strictPolicy: true, serviceEntryVisibility: {policies: ["
        "{visibility: NAMESPACE, matchingRules: [namespaceSelector: {matchLabels: {team: a}}]},"
        "{visibility: NONE, matchingRules: [namespaceSelector: {matchLabels: {topology.istio.io/network: w}}]}]}}"};
    for (int seed = 0; seed < SEEDS; seed++) {
        random_seed(seed);
        const char *config = configs[seed % ARRAY_LEN(configs)];
        AUTO_MIRROR struct mirror incremental = mirror_with_config(config);
        AUTO_JSON json_t *objects = json_object(), *conditions = json_object();
        for (int step = 0; step < STEPS; step++) {
            change_something(incremental.translator, objects);
            if (random_below(2) == 0)
                continue;
            mirror_flush(&incremental);
            follow_statuses(incremental.translator, conditions);
            AUTO_MIRROR struct mirror scratch = mirror_with_config(config);
            AUTO_JSON json_t *wanted = json_object();
            put_shuffled(scratch.translator, objects);
            mirror_flush(&scratch);
            follow_statuses(scratch.translator, wanted);
            const char *differing = text_or(find_difference(scratch.encodings, incremental.encodings),
                                            find_difference(incremental.encodings, scratch.encodings));
            differing = text_or(differing, find_difference(wanted, conditions));
            if (differing)
                fail_msg("seed %d differs in %s at step %d, with %s", seed, differing, step, json_dumps(objects, 0));
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_history_does_not_matter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
