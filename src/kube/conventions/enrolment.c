#include "kube/conventions/enrolment.h"

#include "kube/conventions/sidecar.h"
#include "kube/kind.h"
#include "kube/schema/kinds.h"
#include "kube/selector.h"
#include "kube/yaml.h"

static const char default_selectors[] =
    "[{\"podSelector\": {\"matchLabels\": {\"" DATAPLANE_MODE_LABEL "\": \"ambient\"}}},"
    " {\"namespaceSelector\": {\"matchLabels\": {\"" DATAPLANE_MODE_LABEL "\": \"ambient\"}},"
    "  \"podSelector\": {\"matchExpressions\":"
    "    [{\"key\": \"" DATAPLANE_MODE_LABEL "\", \"operator\": \"NotIn\", \"values\": [\"none\"]}]}}]";

void enrolment_policy_init(struct enrolment_policy *policy)
{
    *policy = (struct enrolment_policy){.selectors = must_allocate(json_loads(default_selectors, 0, NULL))};
    text_list_add_fields(&policy->excluded_namespaces, SLICE_LITERAL("kube-system,istio-system"), ',');
}

void enrolment_policy_done(struct enrolment_policy *policy)
{
    json_decref(TAKE_PTR(policy->selectors));
    text_list_done(&policy->excluded_namespaces);
}

static struct error *check_entry(const json_t *entry)
{
    const struct schema schema = {
        .type = SCHEMA_RECORD,
        .fields = FIELDS(OPTIONAL("podSelector", &label_selector_schema),
                         OPTIONAL("namespaceSelector", &label_selector_schema)),
    };
    AUTO_FAULT struct fault fault = {0};
    AUTO_CHECKER struct checker checker = {.fault = &fault};
    if (checker_visit(&checker, "", &schema, entry))
        return NULL;
    return error_new(EINVAL, "%s%s%s", fault.field, *fault.field ? ": " : "", fault.cause);
}

struct error *enrolment_policy_set_selectors(struct enrolment_policy *policy, json_t *selectors)
{
    if (!json_is_array(selectors))
        return error_new(EINVAL, "must be a list of {podSelector, namespaceSelector}");
    JSON_FOR_EACH (entry, selectors)
        TRY(error_wrap(check_entry(entry), "entry %zu", entry_index + 1));
    json_incref(selectors);
    json_decref(policy->selectors);
    policy->selectors = selectors;
    return NULL;
}

struct error *enrolment_policy_read(struct enrolment_policy *policy, const char *excluded, const char *selectors)
{
    if (excluded) { /* Here, empty means none. */
        text_list_done(&policy->excluded_namespaces);
        text_list_add_fields(&policy->excluded_namespaces, slice_of_text(excluded), ',');
    }
    if (text_is_empty(selectors))
        return NULL;
    AUTO_JSON json_t *parsed = NULL;
    TRY(yaml_parse("AMBIENT_ENABLEMENT_SELECTOR", slice_of_text(selectors), &parsed));
    return error_wrap(enrolment_policy_set_selectors(policy, parsed), "AMBIENT_ENABLEMENT_SELECTOR");
}

static bool selects(const json_t *selector, const json_t *object)
{
    return !json_is_object(selector) || label_selector_matches(selector, object_labels(object));
}

bool enrolment_selects(const struct enrolment_policy *policy, const json_t *pod, const json_t *namespace)
{
    JSON_FOR_EACH (entry, policy->selectors) {
        if (selects(JSON_AT(entry, "podSelector"), pod) && selects(JSON_AT(entry, "namespaceSelector"), namespace))
            return true;
    }
    return false;
}

enum eligibility enrolment_judge(const struct enrolment_policy *policy, const json_t *pod, const json_t *namespace)
{
    if (json_is_true(JSON_AT(pod, "spec", "hostNetwork")))
        return POD_ON_HOST_NETWORK;
    if (JSON_AT(pod, "metadata", "annotations", SIDECAR_STATUS_ANNOTATION))
        return POD_HAS_SIDECAR;
    if (text_list_contains(&policy->excluded_namespaces, object_namespace(pod)))
        return POD_IN_EXCLUDED_NAMESPACE;
    return enrolment_selects(policy, pod, namespace) ? POD_ELIGIBLE : POD_NOT_SELECTED;
}

const char *eligibility_describe(enum eligibility eligibility)
{
    switch (eligibility) {
    case POD_ELIGIBLE:
        return "is selected for the mesh";
    case POD_ON_HOST_NETWORK:
        return "is on the host network";
    case POD_HAS_SIDECAR:
        return "has a sidecar";
    case POD_IN_EXCLUDED_NAMESPACE:
        return "is in an excluded namespace";
    case POD_NOT_SELECTED:
        return "is not selected by its labels or those of its namespace";
    }
    abort();
}
