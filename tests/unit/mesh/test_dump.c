#include "fixture.h"
#include "mesh/dump.h"

TEST(test_a_plain_workload_has_no_optional_keys)
{
    NEW_MESH;
    assert_json(workload_to_json(WORKLOAD("a", AT("10.0.0.1"))),
                "{'uid':'a','name':'a','namespace':'shop','workloadIps':['10.0.0.1'],'protocol':'TCP',"
                "'networkMode':'Standard','status':'Healthy','clusterId':'Kubernetes','capacity':1,"
                "'trustDomain':'cluster.local','serviceAccount':'a','workloadType':'deployment'}");
}

TEST(test_a_service_lists_its_endpoints)
{
    NEW_MESH;
    POD("a", MEMBERSHIPS({"shop/cart", PORT(80, 81)}));
    POD("b", MEMBER_OF("shop/cart"), .unhealthy = true);
    const struct service *service =
        SERVICE("cart", VIP("10.1.2.3/16"), PORT(80, 0), WEIGHTED({BY_NAME("way"), 3}), .namespace_only = true);
    assert_json(service_to_json(mesh, service),
                "{'name':'','namespace':'shop','hostname':'cart','vips':[],'ports':{'80':0},"
                "'cidrVips':[{'network':'','cidr':'10.1.0.0/16'}],'subjectAltNames':[],'canonical':false,"
                "'visibility':'Namespace','endpoints':{'a':{'workloadUid':'a','port':{'80':81},'status':'Healthy'},"
                "'b':{'workloadUid':'b','port':{},'status':'Unhealthy'}},"
                "'weightedWaypoints':[{'destination':{'destination':'shop/way','hboneMtlsPort':15008},'weight':3}]}");
}

TEST(test_a_dump_is_what_jansson_would_write_whole)
{
    NEW_MESH;
    const struct policy *c = POLICY("c"), *a = POLICY("a"), *b = POLICY("b", .namespace = "bank");
    AUTO_JSON json_t *all = json_pack("[ooo]", policy_to_json(b), policy_to_json(a), policy_to_json(c));
    AUTO_JSON json_t *one = json_pack("[o]", policy_to_json(b));
    AUTO_JSON json_t *none = json_array();
    const struct {
        const char *namespace;
        const json_t *expected;
        size_t flags;
    } cases[] = {
        {NULL, all, JSON_COMPACT}, {NULL, all, JSON_INDENT(2)}, {"bank", one, JSON_INDENT(2)}, {"other", none, 0}};
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_BUFFER struct buffer out = {0};
        mesh_dump(mesh, MESH_POLICIES, cases[i].namespace, cases[i].flags, &out);
        AUTO_FREE char *expected = json_dumps(cases[i].expected, cases[i].flags);
        assert_string_equal(buffer_text(&out), expected);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_plain_workload_has_no_optional_keys),
        cmocka_unit_test(test_a_service_lists_its_endpoints),
        cmocka_unit_test(test_a_dump_is_what_jansson_would_write_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
