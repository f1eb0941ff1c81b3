#include "../unit.h"

#include "control/ca/entitlement.h"

#define ID(account) "spiffe://td/ns/ns/sa/" account

static void put_pod(struct translator *translator, const char *name, const char *node, const char *phase)
{
    AUTO_JSON json_t *pod = object_new((struct object_ref){KIND_POD, "ns", name});
    json_object_set_new(JSON_AT(pod, "metadata"), "uid", json_string("uid"));
    json_object_set_new(pod, "spec",
                        json_pack("{s:s, s:s*, s:[{s:s, s:s}]}", "serviceAccountName", name, "nodeName", node,
                                  "containers", "name", "app", "image", "app"));
    json_object_set_new(pod, "status", json_pack("{s:s}", "phase", phase));
    assert_ok(translator_put(translator, KIND_POD, pod));
}

TEST(test_who_may_have_which_identity)
{
    static const struct {
        const char *name;
        struct token_owner caller;
        const char *wanted, *granted;
    } cases[] = {
        {"its own", {"ns", "anyone", "", ""}, NULL, ID("anyone")},
        {"a pod on its node", {"ns", "proxy", "proxy", "uid"}, ID("near"), ID("near")},
        {"a pod on another node", {"ns", "proxy", "proxy", "uid"}, ID("far"), NULL},
        {"a pod that has failed", {"ns", "proxy", "proxy", "uid"}, ID("failed"), NULL},
        {"the same account elsewhere", {"ns", "proxy", "proxy", "uid"}, "spiffe://td/ns/other/sa/near", NULL},
        {"an untrusted account", {"ns", "near", "near", "uid"}, ID("proxy"), NULL},
        {"a token with no pod", {"ns", "proxy", "", ""}, ID("near"), NULL},
        {"a token of an earlier pod", {"ns", "proxy", "proxy", "old"}, ID("near"), NULL},
        {"a token naming another's pod", {"ns", "proxy", "far", "uid"}, ID("far"), NULL},
        {"two pods with no node", {"ns", "unplaced", "unplaced", "uid"}, ID("unplaced"), NULL},
    };
    struct control_settings settings = {.mesh.trust_domain = "td"};
    text_list_add_fields(&settings.trusted_node_accounts, SLICE_LITERAL("ns/proxy,ns/unplaced"), ',');
    AUTO_TRANSLATOR struct translator *translator = translator_new(&settings.mesh);
    put_pod(translator, "proxy", "node1", "Running");
    put_pod(translator, "near", "node1", "Pending");
    put_pod(translator, "failed", "node1", "Failed");
    put_pod(translator, "far", "node2", "Running");
    put_pod(translator, "unplaced", NULL, "Pending");
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_FREE char *granted = NULL;
        AUTO_ERROR struct error *error =
            entitlement_check(&settings, translator, &cases[i].caller, cases[i].wanted, &granted);
        if (!text_equal(granted, cases[i].granted) || !error != !!cases[i].granted)
            fail_msg("%s: %s", cases[i].name, error ? error->text : granted);
    }
    text_list_done(&settings.trusted_node_accounts);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_who_may_have_which_identity),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
