/* Sidecar injectors that overlap, or call a Service that is not there. */
#include "cli/analyze/analysis.h"

#include "kube/conventions/sidecar.h"
#include "kube/selector.h"

static const struct finding_type bad_webhook = {
    "IST0139", FINDING_ERROR, "delete the configuration that is left over, or give the injectors different revisions"};

struct injector {
    const json_t *configuration, *entry;
    size_t index;
};
struct injectors VECTOR_BODY(struct injector);

static struct injectors list_injectors(const struct analysis *analysis)
{
    struct injectors all = {0};
    JSON_FOR_EACH (configuration, analysis->objects[KIND_MUTATING_WEBHOOK_CONFIGURATION]) {
        JSON_FOR_EACH (entry, JSON_AT(configuration, "webhooks")) {
            const char *name = JSON_TEXT(entry, "name");
            if (strstr(name, "sidecar-injector.istio.io") || strstr(name, ".lateen-injector."))
                VECTOR_PUSH(&all, (struct injector){configuration, entry, entry_index});
        }
    }
    return all;
}

static bool is_called(const struct injector *injector, const json_t *namespace_labels, const json_t *pod_labels)
{
    const json_t *namespaces = JSON_AT(injector->entry, "namespaceSelector");
    const json_t *pods = JSON_AT(injector->entry, "objectSelector");
    return (!namespaces || label_selector_matches(namespaces, namespace_labels)) &&
           (!pods || label_selector_matches(pods, pod_labels));
}

bool webhooks_match(const struct analysis *analysis, const json_t *namespace_labels, const json_t *pod_labels)
{
    AUTO_VECTOR struct injectors all = list_injectors(analysis);
    VECTOR_FOR_EACH (injector, &all) {
        if (is_called(injector, namespace_labels, pod_labels))
            return true;
    }
    return false;
}

/* Every way to label an object with `key` and with a revision, or to leave either out. */
static json_t *list_labellings(const struct injectors *all, const char *key, const char *yes, const char *no)
{
    AUTO_JSON json_t *revisions = json_pack("{sb sb}", "", true, "default", true);
    VECTOR_FOR_EACH (injector, all) {
        json_object_set_new(revisions, object_label(injector->configuration, REVISION_KEY), json_true());
        json_object_set_new(revisions, object_label(injector->configuration, TAG_KEY), json_true());
    }
    json_t *labellings = json_array(), *unused;
    const char *revision, *const values[] = {NULL, yes, no};
    json_object_foreach (revisions, revision, unused) {
        for (size_t i = 0; i < ARRAY_LEN(values); i++)
            json_array_append_new(labellings,
                                  json_pack("{ss* ss*}", key, values[i], REVISION_KEY, text_or(revision, NULL)));
    }
    return labellings;
}

static const struct injector *find_rival(const struct injectors *all, const struct injector *own,
                                         const json_t *namespaces, const json_t *pods)
{
    JSON_FOR_EACH (namespace, namespaces) {
        JSON_FOR_EACH (pod, pods) {
            for (size_t i = 0; i < all->len && is_called(own, namespace, pod); i++) {
                if (&all->items[i] != own && is_called(&all->items[i], namespace, pod))
                    return &all->items[i];
            }
        }
    }
    return NULL;
}

static bool has_service(const struct analysis *analysis, const json_t *reference)
{
    JSON_FOR_EACH (service, analysis->objects[KIND_SERVICE]) {
        if (text_equal(object_name(service), JSON_TEXT(reference, "name")) &&
            text_equal(object_namespace(service), JSON_TEXT(reference, "namespace")))
            return true;
    }
    return false;
}

void check_webhooks(struct analysis *analysis)
{
    AUTO_VECTOR struct injectors all = list_injectors(analysis);
    AUTO_JSON json_t *namespaces = list_labellings(&all, INJECTION_KEY, "enabled", "disabled");
    AUTO_JSON json_t *pods = list_labellings(&all, SIDECAR_INJECT_KEY, "true", "false");
    VECTOR_FOR_EACH (injector, &all) {
        AUTO_FREE char *field = xasprintf("webhooks[%zu]", injector->index);
        struct place place =
            place_in(object_ref_of(KIND_MUTATING_WEBHOOK_CONFIGURATION, injector->configuration), field);
        const struct injector *rival = find_rival(&all, injector, namespaces, pods);
        if (rival)
            findings_add(&analysis->findings, &bad_webhook, place,
                         "it overlaps %s of %s, so a pod may be injected twice", JSON_TEXT(rival->entry, "name"),
                         object_name(rival->configuration));
        const json_t *service = JSON_AT(injector->entry, "clientConfig", "service");
        struct finding_type type = unless_partial(analysis, bad_webhook);
        if (service && !has_service(analysis, service))
            findings_add(&analysis->findings, &type, place, "it calls Service %s/%s, which does not exist",
                         JSON_TEXT(service, "namespace"), JSON_TEXT(service, "name"));
    }
}
