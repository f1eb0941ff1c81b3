/* After any history of changes and flushes, a translator has said what a new one says of the same objects, whatever
 * their order. The world is small so that objects collide often. */
#include "mirror.h"

#include "base/random.h"

enum { SEEDS = 20, STEPS = 400 };

#define PICK(...) ((const char *const[]){__VA_ARGS__}[random_below(ARRAY_LEN(((const char *const[]){__VA_ARGS__})))])

static const char *pick_labels(void)
{
    return PICK("{app: a}", "{app: b}", "{tier: web}", "{app: a, tier: web}", "{app: b, tier: web}", "{}");
}

static const char *pick_mode(void)
{
    return PICK("STRICT", "PERMISSIVE", "UNSET");
}

static char *random_pod(void)
{
    const char *labels = pick_labels(), *node = PICK("a", "b", "''"), *port = PICK("8080", "9090");
    return xasprintf("{metadata: {labels: %s}, spec: {nodeName: %s, containers: [ports: [{name: web, containerPort: "
                     "%s}]]}, status: %s}",
                     labels, node, port, PICK("{podIP: 10.0.0.1}", "{podIP: 10.0.0.2}", "{}", "{phase: Failed}"));
}

static char *random_service(void)
{
    const char *selector = pick_labels(), *target = PICK("80", "81", "web", "other");
    return xasprintf("spec: {selector: %s, ports: [{port: 80, targetPort: %s}], %s}", selector, target,
                     PICK("clusterIP: 10.96.0.1", "clusterIP: None", "type: ExternalName"));
}

static char *random_policy(enum kind kind)
{
    const char *metadata =
        PICK("creationTimestamp: '2030-01-01T00:00:00Z'", "creationTimestamp: '2031-01-01T00:00:00Z'",
             "labels: {istio.io/rev: other}", "annotations: {istio.io/dry-run: 'true'}", "");
    const char *labels = pick_labels(), *mode = pick_mode();
    AUTO_FREE char *selector = random_below(3) ? xasprintf("selector: {matchLabels: %s}, ", labels) : xstrdup("");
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
        return xstrdup(PICK("", "metadata: {labels: {topology.istio.io/network: w}}",
                            "metadata: {annotations: {networking.istio.io/traffic-distribution: PreferClose}}"));
    case KIND_NODE:
        return xasprintf("metadata: {labels: {%s: x}}", PICK("topology.kubernetes.io/zone", "topology.istio.io/subzone",
                                                             "topology.kubernetes.io/region"));
    case KIND_POD:
        return random_pod();
    case KIND_SERVICE:
        return random_service();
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

TEST(test_history_does_not_matter)
{
    for (int seed = 0; seed < SEEDS; seed++) {
        random_seed(seed);
        AUTO_MIRROR struct mirror incremental = mirror_new(NULL);
        AUTO_JSON json_t *objects = json_object();
        for (int step = 0; step < STEPS; step++) {
            change_something(incremental.translator, objects);
            if (random_below(2) == 0)
                continue;
            mirror_flush(&incremental);
            AUTO_MIRROR struct mirror scratch = mirror_new(NULL);
            put_shuffled(scratch.translator, objects);
            mirror_flush(&scratch);
            if (!json_equal(incremental.encodings, scratch.encodings))
                fail_msg("seed %d differs at step %d, with %s", seed, step, json_dumps(objects, 0));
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
