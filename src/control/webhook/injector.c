#include "control/webhook/injector.h"

#include "base/log.h"
#include "base/metrics.h"
#include "control/webhook/pod_review.h"
#include "kube/selector.h"

#include <inttypes.h>
#include <time.h>

#define TIME_METRIC "sidecar_injection_time_seconds"

static const double bucket_seconds[] = {0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5};

struct injector {
    const json_t *settings;
    struct store_watch *node_watch, *namespace_watch, *rival_watch;
    unsigned unsynced_watches;
    json_t *new_nodes, *old_nodes; /* Sets of names, by whether their kubelets run native sidecars. */
    json_t *namespaces;            /* By name, the labels of each, and on OpenShift its annotations. */
    json_t *rivals;                /* By the name of its configuration, the entries of each injector of Istio's. */
    uint64_t outcomes[REVIEW_OUTCOME_COUNT];
    uint64_t buckets[ARRAY_LEN(bucket_seconds)], timed;
    double seconds;
};

static void on_deleted(void *context, struct object_ref ref, const char *uid UNUSED)
{
    struct injector *injector = context;
    if (ref.kind == KIND_NODE) {
        json_object_del(injector->new_nodes, ref.name);
        json_object_del(injector->old_nodes, ref.name);
    } else {
        json_object_del(ref.kind == KIND_NAMESPACE ? injector->namespaces : injector->rivals, ref.name);
    }
}

static void note_rival(struct injector *injector, const json_t *configuration)
{
    AUTO_JSON json_t *istios = json_array();
    json_t *entries = JSON_AT(configuration, "webhooks"), *entry;
    size_t i;
    json_array_foreach (entries, i, entry) {
        if (slice_ends_with(slice_of_text(JSON_TEXT(entry, "name")), "sidecar-injector.istio.io"))
            json_array_append(istios, entry);
    }
    if (json_array_size(istios) > 0)
        json_object_set(injector->rivals, object_name(configuration), istios);
}

static void on_changed(void *context, enum kind kind, const json_t *object)
{
    struct injector *injector = context;
    const char *name = object_name(object);
    on_deleted(injector, object_ref_of(kind, object), NULL);
    if (kind == KIND_NODE) {
        json_object_set_new(node_runs_native_sidecars(object) ? injector->new_nodes : injector->old_nodes, name,
                            json_true());
    } else if (kind == KIND_NAMESPACE) {
        bool has_ids = json_is_true(JSON_AT(injector->settings, "openshift"));
        json_object_set_new(injector->namespaces, name,
                            json_pack("{sO* sO*}", "labels", object_labels(object), "annotations",
                                      has_ids ? JSON_AT(object, "metadata", "annotations") : NULL));
    } else {
        note_rival(injector, object);
    }
}

static bool selects(const json_t *selector, const json_t *labels)
{
    return !selector || label_selector_matches(selector, labels);
}

/* Even a pod that istiod is called for and leaves alone is istiod's to decide on. */
static bool is_selected_by_istio(const struct injector *injector, const char *namespace, const json_t *pod)
{
    const json_t *known = JSON_AT(injector->namespaces, namespace);
    const char *name;
    json_t *entries;
    json_object_foreach (injector->rivals, name, entries) {
        for (size_t i = 0; known && i < json_array_size(entries); i++) {
            const json_t *entry = json_array_get(entries, i);
            if (selects(JSON_AT(entry, "namespaceSelector"), JSON_AT(known, "labels")) &&
                selects(JSON_AT(entry, "objectSelector"), object_labels(pod)))
                return true;
        }
    }
    return false;
}

static void on_synced(void *context, enum kind kind UNUSED)
{
    ((struct injector *)context)->unsynced_watches--;
}

static struct store_watch *watch(struct injector *injector, struct store *store, enum kind kind)
{
    injector->unsynced_watches++;
    return store_watch(store, &(struct store_query){.kind = kind},
                       &(struct store_watcher){on_changed, on_deleted, on_synced, .context = injector});
}

struct injector *injector_new(struct store *store, const struct control_settings *settings)
{
    struct injector *injector = NEW(struct injector);
    *injector = (struct injector){
        .settings = settings->injector,
        .new_nodes = json_object(),
        .old_nodes = json_object(),
        .namespaces = json_object(),
        .rivals = json_object(),
    };
    if (text_equal(JSON_TEXT(injector->settings, "native"), "auto"))
        injector->node_watch = watch(injector, store, KIND_NODE);
    injector->namespace_watch = watch(injector, store, KIND_NAMESPACE);
    injector->rival_watch = watch(injector, store, KIND_MUTATING_WEBHOOK_CONFIGURATION);
    return injector;
}

void injector_free(struct injector *injector)
{
    if (!injector)
        return;
    store_watch_cancel(injector->node_watch);
    store_watch_cancel(injector->namespace_watch);
    store_watch_cancel(injector->rival_watch);
    json_decref(injector->new_nodes);
    json_decref(injector->old_nodes);
    json_decref(injector->namespaces);
    json_decref(injector->rivals);
    free(injector);
}

bool injector_is_synced(const struct injector *injector)
{
    return injector->unsynced_watches == 0;
}

/* Most reviews take less than the millisecond in which base/clock.h counts. */
static double now_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

struct error *injector_review(struct injector *injector, const char *network, const char *path, const json_t *review,
                              json_t **ret_answer)
{
    double start = now_seconds();
    const char *namespace = JSON_TEXT(review, "request", "namespace");
    const char *node = JSON_TEXT(review, "request", "object", "spec", "nodeName");
    const struct inject_request surroundings = {
        .settings = injector->settings,
        .nodes_run_native = JSON_AT(injector->new_nodes, node) || json_object_size(injector->old_nodes) == 0,
        .network = network,
        .namespace_annotations = JSON_AT(injector->namespaces, namespace, "annotations"),
        .is_istios = is_selected_by_istio(injector, namespace, JSON_AT(review, "request", "object")),
    };
    enum review_outcome outcome;
    TRY(pod_review(&surroundings, path, review, ret_answer, &outcome));
    if (outcome == REVIEW_REFUSED)
        log_debug("injector", "refused a pod in %.63s: %s", namespace,
                  JSON_TEXT(*ret_answer, "response", "status", "message"));
    double seconds = now_seconds() - start;
    injector->outcomes[outcome]++;
    injector->timed++;
    injector->seconds += seconds;
    for (size_t i = 0; i < ARRAY_LEN(bucket_seconds); i++)
        injector->buckets[i] += seconds <= bucket_seconds[i];
    return NULL;
}

void injector_count_bad_request(struct injector *injector)
{
    injector->outcomes[REVIEW_REFUSED]++;
}

void injector_write_metrics(const struct injector *injector, struct buffer *out)
{
    static const struct metric requests = {"sidecar_injection_requests", METRIC_COUNTER, "Requests to the injector."};
    static const struct metric outcomes[] = {
        [REVIEW_INJECTED] = {"sidecar_injection_success", METRIC_COUNTER, "Pods that were given a sidecar."},
        [REVIEW_SKIPPED] = {"sidecar_injection_skip", METRIC_COUNTER, "Pods that were left as they were."},
        [REVIEW_REFUSED] = {"sidecar_injection_failure", METRIC_COUNTER, "Pods and requests that were refused."},
    };
    uint64_t total = 0;
    for (size_t i = 0; i < ARRAY_LEN(outcomes); i++) {
        metrics_write_single(out, &outcomes[i], injector->outcomes[i]);
        total += injector->outcomes[i];
    }
    metrics_write_single(out, &requests, total);
    buffer_add_text(out, "# HELP " TIME_METRIC " Time to answer a review.\n# TYPE " TIME_METRIC " histogram\n");
    for (size_t i = 0; i < ARRAY_LEN(bucket_seconds); i++)
        buffer_printf(out, TIME_METRIC "_bucket{le=\"%g\"} %" PRIu64 "\n", bucket_seconds[i], injector->buckets[i]);
    buffer_printf(out, TIME_METRIC "_bucket{le=\"+Inf\"} %" PRIu64 "\n", injector->timed);
    buffer_printf(out, TIME_METRIC "_sum %.6f\n" TIME_METRIC "_count %" PRIu64 "\n", injector->seconds,
                  injector->timed);
}
