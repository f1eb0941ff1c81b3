#include "../unit.h"

#include "kube/node_affinity.h"
#include "kube/yaml.h"

#define TERMS(terms)                                                                                                   \
    "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [" terms "]}}}"
#define LABEL(key, operation, value)                                                                                   \
    "{matchExpressions: [{key: " key ", operator: " operation ", values: ['" value "']}]}"

TEST(test_which_nodes_a_daemon_set_wants)
{
    static const struct {
        const char *spec;
        bool wanted;
    } cases[] = {
        {"", true},
        {"nodeSelector: {pool: blue}", true},
        {"nodeSelector: {pool: blue, zone: a}", false},
        {TERMS(LABEL("pool", "NotIn", "blue")), false},
        {TERMS(LABEL("pool", "In", "green") ", " LABEL("zone", "NotIn", "a")), true},
        {TERMS(LABEL("pool", "In", "blue")) ", nodeSelector: {zone: a}", false},
        {TERMS(LABEL("cores", "Gt", "7")), true},
        {TERMS(LABEL("cores", "Lt", "8")), false},
        {TERMS(LABEL("pool", "Lt", "8")), false},
        {TERMS("{matchFields: [{key: metadata.name, operator: In, values: [node1]}]}"), true},
        {TERMS("{matchFields: [{key: metadata.name, operator: NotIn, values: [node1]}]}"), false},
        {TERMS("{}"), false},
    };
    AUTO_JSON json_t *node = NULL;
    assert_ok(yaml_parse("node", SLICE_LITERAL("metadata: {name: node1, labels: {pool: blue, cores: '8'}}"), &node));
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_FREE char *text = xasprintf("spec: {template: {spec: {%s}}}", cases[i].spec);
        AUTO_JSON json_t *daemon_set = NULL;
        assert_ok(yaml_parse("daemon set", slice_of_text(text), &daemon_set));
        if (daemon_set_wants_node(daemon_set, node) != cases[i].wanted)
            fail_msg("%s: should be %d", cases[i].spec, cases[i].wanted);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_which_nodes_a_daemon_set_wants)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
