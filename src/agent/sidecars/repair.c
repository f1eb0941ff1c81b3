#include "agent/sidecars/repair.h"

#include "agent/events.h"
#include "agent/sidecars/capture.h"
#include "base/log.h"
#include "base/metrics.h"
#include "kube/conventions/sidecar.h"
#include "kube/selector.h"
#include "kube/store.h"
#include "net/loop.h"

enum { MAX_TRIES = 5, FIRST_RETRY_MS = 250 }; /* For each failure of the container. */

enum result { RESULT_SUCCESS, RESULT_FAIL, RESULT_SKIP, RESULT_COUNT };

static const struct {
    const char *name;
    enum event_reason reason;
    const char *outcome;
} modes[] = {
    [REPAIR_IN_PLACE] = {"repair", EVENT_POD_REPAIRED, "they are written now, and it starts at its next try"},
    [REPAIR_BY_DELETING] = {"delete", EVENT_POD_DELETED, "it is deleted, for its controller to replace"},
    [REPAIR_BY_LABELLING] = {"label", EVENT_POD_LABELLED, "it is labelled, and stays until somebody deletes it"},
};

struct repairer {
    struct reconciler *reconciler;
    const struct pod_tools *tools;
    const struct repair_settings *settings;
    struct map repairs; /* By UID. */
    uint64_t counts[RESULT_COUNT];
};

struct repair {
    struct repairer *repairer;
    char *uid;
    json_t *pod;
    json_t *failure; /* Which this answers. A pod can lose its rules again, with its network. */
    unsigned tries;
    struct timer *next_try;
    struct sidecar_write *write;
    struct store_call *call;
    bool changed_during_call, awaits_change;
};

static bool is_candidate(const struct repair_settings *settings, const json_t *pod)
{
    return JSON_AT(pod, "metadata", "annotations", settings->annotation) &&
           !JSON_AT(pod, "metadata", "deletionTimestamp") &&
           label_query_matches(settings->labels, object_labels(pod)) && field_selector_matches(settings->fields, pod);
}

static bool shows_missing_rules(const struct repair_settings *settings, const json_t *ending)
{
    json_int_t code = json_integer_value(JSON_AT(ending, "exitCode"));
    if (code == 0 || (settings->exit_code != 0 && code != settings->exit_code))
        return false;
    struct slice message = slice_trim(slice_of_text(JSON_TEXT(ending, "message")));
    return text_is_empty(settings->message) || slice_equal(slice_trim(slice_of_text(settings->message)), message);
}

/* How the validation container last ended, if that shows a broken pod. */
static json_t *find_failure(const struct repair_settings *settings, const json_t *pod)
{
    if (!is_candidate(settings, pod))
        return NULL;
    const json_t *status = json_find_named(JSON_AT(pod, "status", "initContainerStatuses"), settings->container);
    json_t *ending = JSON_AT(status, "state", "terminated");
    if (!ending)
        ending = JSON_AT(status, "lastState", "terminated");
    return shows_missing_rules(settings, ending) ? ending : NULL;
}

static void repair_free(struct repair *repair)
{
    if (!repair)
        return;
    sidecar_write_cancel(repair->write);
    store_call_cancel(repair->call);
    timer_free(repair->next_try);
    json_decref(repair->failure);
    json_decref(repair->pod);
    free(repair->uid);
    free(repair);
}

static void on_tried(void *context, struct error *error)
{
    struct repair *repair = context;
    struct repairer *repairer = repair->repairer;
    enum repair_mode mode = repairer->settings->mode;
    repair->write = NULL;
    repairer->counts[error ? RESULT_FAIL : RESULT_SUCCESS]++;
    if (error) {
        log_failure(LOG_LEVEL_WARN, "repair",
                    error_wrap(error, "%s %s", modes[mode].name,
                               object_ref_to_text(object_ref_of(KIND_POD, repair->pod)).text));
        if (++repair->tries < MAX_TRIES)
            timer_start(repair->next_try, (int64_t)FIRST_RETRY_MS << repair->tries);
        return;
    }
    AUTO_FREE char *message = xasprintf("it started without its sidecar's rules; %s", modes[mode].outcome);
    events_report_pod(repairer->tools->events, modes[mode].reason, repair->pod, message);
}

static void on_stored(void *context, const struct error *error, const json_t *pod UNUSED)
{
    struct repair *repair = context;
    repair->call = NULL;
    if (!error || (error->code != ENOENT && error->code != ESTALE)) {
        on_tried(repair, error ? error_new(error->code, "%s", error->text) : NULL);
        return;
    }
    /* It has gone or changed. It may have recovered, so only a newer version can say what to do. */
    repair->repairer->counts[RESULT_SKIP]++;
    if (repair->changed_during_call)
        timer_start(repair->next_try, 0);
    else
        repair->awaits_change = true;
}

static struct error *begin_writing(struct repair *repair)
{
    const struct repairer *repairer = repair->repairer;
    const struct pod *pod =
        reconciler_find(repairer->reconciler, object_namespace(repair->pod), object_name(repair->pod));
    if (!pod || !text_equal(object_uid(pod_object(pod)), repair->uid))
        return error_new(ENOENT, "it has gone");
    if (!sidecar_needs_node_capture(repair->pod))
        return error_new(EINVAL, "it does not get its rules from the node");
    AUTO_POD_NETWORK struct pod_network *network = NULL;
    TRY(pod_search_network(pod, &network));
    return sidecar_write_start(repairer->tools, repair->pod, network, on_tried, repair, &repair->write);
}

static void try_repair(void *context)
{
    struct repair *repair = context;
    struct repairer *repairer = repair->repairer;
    const struct repair_settings *settings = repairer->settings;
    struct object_ref ref = object_ref_of(KIND_POD, repair->pod);
    bool has_recovered = !find_failure(settings, repair->pod); /* During the last try. */
    bool is_labelled =
        settings->mode == REPAIR_BY_LABELLING && JSON_AT(object_labels(repair->pod), settings->label_key);
    repair->changed_during_call = false;
    if (has_recovered || is_labelled) {
        repairer->counts[RESULT_SKIP]++;
    } else if (settings->mode == REPAIR_IN_PLACE) {
        struct error *error = begin_writing(repair);
        if (error)
            on_tried(repair, error);
    } else if (settings->mode == REPAIR_BY_DELETING) {
        repair->call = store_delete(repairer->tools->store, ref, repair->pod, on_stored, repair);
    } else {
        AUTO_JSON json_t *merge =
            json_pack("{s{s{ss}}}", "metadata", "labels", settings->label_key, settings->label_value);
        const struct store_patch patch = {.merge = merge, .status = true, .uid = repair->uid};
        repair->call = store_patch(repairer->tools->store, ref, &patch, on_stored, repair);
    }
}

void repairer_review(struct repairer *repairer, const json_t *pod)
{
    json_t *failure = repairer->settings->mode == REPAIR_OFF ? NULL : find_failure(repairer->settings, pod);
    struct repair *repair = map_get_text(&repairer->repairs, object_uid(pod));
    /* The watch can show a write's effect before its answer comes. */
    if (repair && (repair->call || (!repair->awaits_change && json_equal(repair->failure, failure)))) {
        repair->changed_during_call = true;
        json_decref(repair->pod);
        repair->pod = json_incref((json_t *)pod);
        return;
    }
    repair_free(map_remove_text(&repairer->repairs, object_uid(pod)));
    if (!failure)
        return;
    repair = NEW(struct repair);
    *repair = (struct repair){
        .repairer = repairer,
        .uid = xstrdup(object_uid(pod)),
        .pod = json_incref((json_t *)pod),
        .failure = json_incref(failure),
        .next_try = timer_new(repairer->tools->loop, try_repair, repair),
    };
    map_put_text(&repairer->repairs, repair->uid, repair);
    timer_start(repair->next_try, 0);
}

void repairer_forget(struct repairer *repairer, const char *uid)
{
    struct repair *repair = map_remove_text(&repairer->repairs, uid);
    if (repair && repair->call && repairer->settings->mode == REPAIR_BY_DELETING)
        on_tried(repair, NULL);
    repair_free(repair);
}

struct repairer *repairer_new(struct reconciler *reconciler, const struct repair_settings *settings)
{
    struct repairer *repairer = NEW(struct repairer);
    *repairer =
        (struct repairer){.reconciler = reconciler, .tools = reconciler_tools(reconciler), .settings = settings};
    return repairer;
}

void repairer_free(struct repairer *repairer)
{
    if (!repairer)
        return;
    MAP_FOR_EACH (struct repair, repair, &repairer->repairs)
        repair_free(repair);
    map_done(&repairer->repairs);
    free(repairer);
}

void repairer_write_metrics(const struct repairer *repairer, struct buffer *out)
{
    static const struct metric repairs = {"istio_cni_repair_pods_repaired", METRIC_COUNTER,
                                          "Tries at pods that started without their sidecar's rules."};
    static const char *const results[RESULT_COUNT] = {"success", "fail", "skip"};
    if (repairer->settings->mode == REPAIR_OFF)
        return;
    metrics_write_header(out, &repairs);
    for (size_t i = 0; i < RESULT_COUNT; i++) {
        AUTO_BUFFER struct buffer labels = {0};
        metrics_add_label(&labels, "type", modes[repairer->settings->mode].name);
        metrics_add_label(&labels, "result", results[i]);
        metrics_write_sample(out, &repairs, buffer_slice(&labels), repairer->counts[i]);
    }
}
