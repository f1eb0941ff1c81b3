#include "kube/conventions/enrolment.h"

#include "kube/conventions/sidecar.h"
#include "kube/kind.h"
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

static bool is_absent(const json_t *value)
{
    return !value || json_is_null(value);
}

static struct error *check_expression(json_t *expression)
{
    const char *key, *operation;
    json_t *values = NULL, *value;
    json_error_t fault;
    if (json_unpack_ex(expression, &fault, JSON_STRICT, "{s:s, s:s, s?o}", "key", &key, "operator", &operation,
                       "values", &values) < 0)
        return error_new(EINVAL, "%s", fault.text);
    bool takes_values = text_equal(operation, "In") || text_equal(operation, "NotIn");
    if (!takes_values && !text_equal(operation, "Exists") && !text_equal(operation, "DoesNotExist"))
        return error_new(EINVAL, "the operator \"%s\" is not In, NotIn, Exists or DoesNotExist", operation);
    if (takes_values != (json_array_size(values) > 0))
        return error_new(EINVAL, "%s takes %s values", operation, takes_values ? "a list of" : "no");
    size_t i;
    json_array_foreach (values, i, value) {
        if (!json_is_string(value))
            return error_new(EINVAL, "values[%zu] must be a string", i);
    }
    return NULL;
}

static struct error *check_selector(json_t *selector)
{
    if (is_absent(selector))
        return NULL;
    json_t *labels = NULL, *expressions = NULL, *item;
    json_error_t fault;
    if (json_unpack_ex(selector, &fault, JSON_STRICT, "{s?o, s?o}", "matchLabels", &labels, "matchExpressions",
                       &expressions) < 0)
        return error_new(EINVAL, "%s", fault.text);
    if (!(is_absent(labels) || json_is_object(labels)) || !(is_absent(expressions) || json_is_array(expressions)))
        return error_new(EINVAL, "matchLabels must be a map, and matchExpressions a list");
    const char *key;
    json_object_foreach (labels, key, item) {
        if (!json_is_string(item))
            return error_new(EINVAL, "matchLabels: the value of %s must be a string", key);
    }
    size_t i;
    json_array_foreach (expressions, i, item)
        TRY(error_wrap(check_expression(item), "matchExpressions[%zu]", i));
    return NULL;
}

static struct error *check_entry(json_t *entry)
{
    json_t *pods = NULL, *namespaces = NULL;
    json_error_t fault;
    if (json_unpack_ex(entry, &fault, JSON_STRICT, "{s?o, s?o}", "podSelector", &pods, "namespaceSelector",
                       &namespaces) < 0)
        return error_new(EINVAL, "%s", fault.text);
    TRY(error_wrap(check_selector(pods), "podSelector"));
    return error_wrap(check_selector(namespaces), "namespaceSelector");
}

struct error *enrolment_policy_set_selectors(struct enrolment_policy *policy, json_t *selectors)
{
    if (!json_is_array(selectors))
        return error_new(EINVAL, "must be a list of {podSelector, namespaceSelector}");
    size_t i;
    json_t *entry;
    json_array_foreach (selectors, i, entry)
        TRY(error_wrap(check_entry(entry), "entry %zu", i + 1));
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
    return is_absent(selector) || label_selector_matches(selector, JSON_AT(object, "metadata", "labels"));
}

bool enrolment_selects(const struct enrolment_policy *policy, const json_t *pod, const json_t *namespace)
{
    size_t i;
    json_t *entry;
    json_array_foreach (policy->selectors, i, entry) {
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
