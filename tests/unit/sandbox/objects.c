#include "tests/unit/sandbox/objects.h"

#include "kube/manifest.h"
#include "tests/unit/unit.h"

json_t *parse_manifests(const char *yaml)
{
    AUTO_MANIFEST_SET struct manifest_set set = {0};
    assert_ok(manifest_set_parse(&set, "test.yaml", slice_of_text(yaml)));
    json_t *objects = json_array();
    VECTOR_FOR_EACH (manifest, &set.objects)
        json_array_append(objects, (*manifest)->object);
    return objects;
}

struct plan *must_plan(const char *yaml, bool dual_stack, const struct plan *previous)
{
    AUTO_JSON json_t *manifests = parse_manifests(yaml);
    AUTO_JSON json_t *untouched = json_deep_copy(manifests);
    struct plan *plan = NULL;
    struct plan_fault fault;
    assert_ok(plan_make(&(struct plan_options){2, dual_stack}, manifests, previous, &plan, &fault));
    assert_true(json_equal(manifests, untouched));
    return plan;
}
