#include "base/text.h"
#include "sandbox/services/discovery.h"
#include "tests/unit/sandbox/objects.h"
#include "tests/unit/unit.h"

static const char cluster[] =
    WORKLOAD("StatefulSet", "db", "replicas: 2, serviceName: db, ", "") SERVICE("db", "clusterIP: None, ")
        SERVICE("empty", "clusterIP: None, ") SERVICE("alias", "type: ExternalName, externalName: example.com., ")
            WORKLOAD("Deployment", "web", "replicas: 2, ", "") SERVICE("web", "ipFamilyPolicy: RequireDualStack, ");

static json_t *objects_of(const struct plan *plan, enum kind kind)
{
    json_t *found = json_array(), *object;
    const char *key;
    json_object_foreach (plan->objects, key, object) {
        if (plan_ref_of(object).kind == kind)
            json_array_append(found, object);
    }
    return found;
}

TEST(test_names)
{
    AUTO(plan_free) struct plan *plan = must_plan(cluster, true, NULL);
    AUTO_JSON json_t *services = objects_of(plan, KIND_SERVICE), *pods = objects_of(plan, KIND_POD);
    AUTO_JSON json_t *names = discovery_names(services, pods);
    AUTO_FREE char *text = json_dumps(names, JSON_COMPACT | JSON_SORT_KEYS);
    assert_string_equal(text, "{\"alias.default.svc.cluster.local\":\"example.com\","
                              "\"db-0.db.default.svc.cluster.local\":[\"10.244.1.2\"],"
                              "\"db-1.db.default.svc.cluster.local\":[\"10.244.2.2\"],"
                              "\"db.default.svc.cluster.local\":[\"10.244.1.2\",\"10.244.2.2\"],"
                              "\"web.default.svc.cluster.local\":[\"10.96.0.11\",\"fd00:10:96::c\"]}");
}

TEST(test_rules_lead_each_family_to_the_named_port_of_each_pod)
{
    AUTO(plan_free) struct plan *plan = must_plan(cluster, true, NULL);
    AUTO_JSON json_t *services = objects_of(plan, KIND_SERVICE), *pods = objects_of(plan, KIND_POD);
    AUTO_BUFFER struct buffer script = {0};
    discovery_write_rules(&script, services, pods);
    assert_non_null(strstr(buffer_text(&script), "10.96.0.11 . 6 . 80 . 0 : 10.244.1.3 . 8080,"));
    assert_non_null(strstr(buffer_text(&script), "10.96.0.11 . 6 . 80 . 1 : 10.244.2.3 . 8080,"));
    assert_non_null(strstr(buffer_text(&script), "fd00:10:96::c . 6 . 80 . 1 : fd00:10:244:2::3 . 8080,"));
    assert_null(strstr(buffer_text(&script), "10.244.1.2"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_names),
        cmocka_unit_test(test_rules_lead_each_family_to_the_named_port_of_each_pod),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
