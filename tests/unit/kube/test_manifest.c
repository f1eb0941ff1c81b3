#include "support.h"

#include <sys/stat.h>

#define ACCOUNT(name) "{apiVersion: v1, kind: ServiceAccount, metadata: {name: " name "}}\n"

static void assert_names(const struct manifest_set *set, const char *expected)
{
    AUTO_JSON json_t *names = json_array();
    VECTOR_FOR_EACH (manifest, &set->objects)
        json_array_append(names, JSON_AT((*manifest)->object, "metadata", "name"));
    assert_json(names, expected);
}

TEST(test_objects_are_made_uniform)
{
    AUTO_MANIFEST_SET struct manifest_set set = {0};
    assert_ok(
        manifest_set_parse(&set, "in",
                           SLICE_LITERAL("apiVersion: security.istio.io/v1beta1\n"
                                         "kind: PeerAuthentication\n"
                                         "metadata: {name: a, uid: u, resourceVersion: '1', labels: {x: null}}\n"
                                         "spec:\n"
                                         "---\n"
                                         "{apiVersion: v1, kind: Namespace, metadata: {name: b, namespace: c}}")));
    assert_json(set.objects.items[0]->object, "{apiVersion: security.istio.io/v1, kind: PeerAuthentication,"
                                              " metadata: {name: a, namespace: default, labels: {}}}");
    assert_json(JSON_AT(manifest_set_find(&set, (struct object_ref){KIND_NAMESPACE, NULL, "b"})->object, "metadata"),
                "name: b");
}

TEST(test_lists_and_runs_of_json)
{
    AUTO_MANIFEST_SET struct manifest_set set = {0};
    assert_ok(
        manifest_set_parse(&set, "in",
                           SLICE_LITERAL("---\n---\n# nothing\n---\n"
                                         "{apiVersion: v1, kind: List, items: [" ACCOUNT(
                                             "a") ",\n"
                                                  "  {apiVersion: v1, kind: NodeList, items: [metadata: {name: b}]}]}\n"
                                                  "---\n{apiVersion: v1, kind: List, items: null}\n")));
    assert_ok(
        manifest_set_parse(&set, "in",
                           SLICE_LITERAL("{\"apiVersion\":\"v1\",\"kind\":\"Node\",\"metadata\":{\"name\":\"c\"}}"
                                         "{\"apiVersion\":\"v1\",\"kind\":\"Node\",\"metadata\":{\"name\":\"d\"}}")));
    assert_names(&set, "[a, b, c, d]");
}

TEST(test_other_kinds_and_earlier_copies_are_skipped)
{
    AUTO_MANIFEST_SET struct manifest_set set = {0};
    assert_ok(manifest_set_parse(
        &set, "in",
        SLICE_LITERAL("{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: k}, a: {b: 1, b: 2}}\n"
                      "---\n{apiVersion: policy.linkerd.io/v1alpha1, kind: AuthorizationPolicy}\n"
                      "---\n{apiVersion: security.istio.io/v1, kind: RequestAuthentication}\n"
                      "---\n{apiVersion: rbac.authorization.k8s.io/v1, kind: Role}\n"
                      "---\n" ACCOUNT("a") "---\n" ACCOUNT("a, labels: {later: x}"))));
    assert_names(&set, "[a]");
    assert_string_equal(object_label(set.objects.items[0]->object, "later"), "x");
    assert_int_equal(set.skipped.len, 5);
    assert_string_equal(set.skipped.items[0].name, "k");
    assert_false(set.skipped.items[0].superseded);
    assert_true(set.skipped.items[4].superseded);
    assert_int_equal(set.skipped.items[4].line, 9);
}

TEST(test_errors_name_the_file_the_line_and_the_object)
{
    static const char *const cases[][2] = {
        {"apiVersion: v1\nkind: Service\nmetadata:\n  name: cart\nspec:\n  ports:\n  - name: a\n    port: 70000\n",
         "in:8: Service default/cart: spec.ports[0].port: must be between 1 and 65535"},
        {"apiVersion: v1\nkind: Node\nmetadata:\n  name: a\n  labels:\n    app: a\n    app.io/v: 1.0\n",
         "in:7: Node a: metadata.labels.app.io/v: must be a string, not a number; put it in quotes"},
        {"{\"apiVersion\": \"v1\", \"kind\": \"Node\",\n\"metadata\":\n{}}", "in:2: Node: metadata.name: is required"},
        {ACCOUNT("\"a\\nb\""), "in:1: ServiceAccount default/a\\"},
        {ACCOUNT("a, namespace: 7"), "metadata.namespace: must be a string"},
        {"# comment\nmetadata: {}\napiVersion: v1", "in:2: the object has no kind"},
        {"kind: Pod", "the object has no apiVersion"},
        {"text", "in:1: expected an object"},
        {"- " ACCOUNT("a"), "put several objects in a List"},
        {"{apiVersion: v1, kind: List, item: []}", "no other \"item\""},
        {"{apiVersion: v1, kind: List, items: {}}", "items: must be a list"},
        {"apiVersion: v1\nkind: Pod\napiVersion: a.io/v1\nkind: Other\n", "in:4: duplicate key \"kind\""},
        {"apiVersion: security.istio.io/v1\nkind: AuthorisationPolicy", "in:2: unknown kind"},
        {"apiVersion: networking.istio.io/v1\nkind: \uff33erviceEntry", "in:2: the kind must be written in ASCII"},
        {"apiVersion: security.istio.io/v1\nkind: Policy", "in:2: security.istio.io has no kind \"Policy\""},
        {"apiVersion: security.istio.io/v2\nkind: PeerAuthentication", "in:1: the apiVersion of PeerAuthentication"},
        {"apiVersion: security.isto.io/v1\nkind: PeerAuthentication", "the apiVersion of"},
        {"apiVersion: networking.istio.io/v1\nkind: AuthorizationPolicy", "the apiVersion of"},
        {"apiVersion: security.istio.io\nkind: AuthorizationPolicy", "the apiVersion of"},
        {"apiVersion: extensions/v1beta1\nkind: Deployment", "the apiVersion of Deployment is apps/v1"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_MANIFEST_SET struct manifest_set set = {0};
        AUTO_ERROR struct error *error = manifest_set_parse(&set, "in", slice_of_text(cases[i][0]));
        if (!error || error->code != EINVAL || !strstr(error->text, cases[i][1]))
            fail_msg("%s: expected \"%s\", got \"%s\"", cases[i][0], cases[i][1], error ? error->text : "success");
    }
}

static struct error *load(struct manifest_set *set, const char *path)
{
    AUTO_TEXT_LIST struct text_list paths = {0};
    text_list_add(&paths, slice_of_text(path));
    return manifest_set_load(set, &paths);
}

TEST(test_a_directory_gives_its_own_manifests_in_order)
{
    AUTO_MANIFEST_SET struct manifest_set set = {0};
    assert_fails(load(&set, "."), ". holds no .yaml, .yml or .json file");
    AUTO_ERROR struct error *missing = load(&set, "missing.yaml");
    assert_int_equal(missing->code, EINVAL);
    assert_return_code(mkdir("nested.yaml", 0700), errno);
    write_text("nested.yaml/0.yaml", ACCOUNT("nested"));
    write_text("3.json", ACCOUNT("c"));
    write_text("1.yaml", ACCOUNT("a"));
    write_text("2.yml", ACCOUNT("b"));
    write_text("README.md", "not a manifest");
    assert_ok(load(&set, "./"));
    assert_names(&set, "[a, b, c]");
    assert_string_equal(set.objects.items[0]->file, "./1.yaml");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_objects_are_made_uniform),
        cmocka_unit_test(test_lists_and_runs_of_json),
        cmocka_unit_test(test_other_kinds_and_earlier_copies_are_skipped),
        cmocka_unit_test(test_errors_name_the_file_the_line_and_the_object),
        TEST_IN_DIRECTORY(test_a_directory_gives_its_own_manifests_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
