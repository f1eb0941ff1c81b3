#include "kube/node_affinity.h"

#include "base/text.h"
#include "kube/kind.h"
#include "kube/selector.h"

static bool compares(const json_t *expression, const json_t *labels, bool greater)
{
    const char *texts[] = {JSON_TEXT(labels, JSON_TEXT(expression, "key")),
                           json_text(json_array_get(JSON_AT(expression, "values"), 0))};
    long long numbers[ARRAY_LEN(texts)];
    for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
        char *end;
        numbers[i] = strtoll(texts[i], &end, 10);
        if (end == texts[i] || *end)
            return false;
    }
    return greater ? numbers[0] > numbers[1] : numbers[0] < numbers[1];
}

static bool all_hold(const json_t *expressions, const json_t *labels)
{
    JSON_FOR_EACH (expression, expressions) {
        const char *operation = JSON_TEXT(expression, "operator");
        AUTO_JSON json_t *selector = json_pack("{s:[O]}", "matchExpressions", expression);
        bool greater = text_equal(operation, "Gt"), numeric = greater || text_equal(operation, "Lt");
        if (numeric ? !compares(expression, labels, greater) : !label_selector_matches(selector, labels))
            return false;
    }
    return true;
}

bool daemon_set_wants_node(const json_t *daemon_set, const json_t *node)
{
    const json_t *spec = JSON_AT(daemon_set, "spec", "template", "spec"), *labels = object_labels(node);
    const json_t *terms = JSON_AT(spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution",
                                  "nodeSelectorTerms");
    AUTO_JSON json_t *fields = json_pack("{s:s}", "metadata.name", object_name(node));
    bool by_affinity = !terms;
    JSON_FOR_EACH (term, terms) {
        const json_t *on_labels = JSON_AT(term, "matchExpressions"), *on_fields = JSON_AT(term, "matchFields");
        bool is_empty = json_array_size(on_labels) + json_array_size(on_fields) == 0;
        by_affinity = by_affinity || (!is_empty && all_hold(on_labels, labels) && all_hold(on_fields, fields));
    }
    return by_affinity && labels_include(labels, JSON_AT(spec, "nodeSelector"));
}
