#include "cli/install/progress.h"

#include "cli/command.h"
#include "cli/install/releases.h"
#include "cli/names.h"
#include "cli/view/pods.h"

#include <stdio.h>
#include <unistd.h>

enum { POLL_MS = 300, SLOW_AFTER_MS = 5000 };

static json_int_t count_in(const json_t *workload, const char *of_deployment, const char *of_daemon_set)
{
    const json_t *status = JSON_AT(workload, "status");
    return json_integer_value(JSON_AT(status, of_deployment)) + json_integer_value(JSON_AT(status, of_daemon_set));
}

/* Returns whether it is rolled out. */
static bool describe(const json_t *workload, struct buffer *out)
{
    json_int_t wanted = json_integer_value(JSON_AT(workload, "spec", "replicas")) +
                        json_integer_value(JSON_AT(workload, "status", "desiredNumberScheduled"));
    json_int_t updated = count_in(workload, "updatedReplicas", "updatedNumberScheduled");
    json_int_t ready = count_in(workload, "readyReplicas", "numberReady");
    json_int_t all = count_in(workload, "replicas", "currentNumberScheduled");
    if (!json_equal(JSON_AT(workload, "status", "observedGeneration"), JSON_AT(workload, "metadata", "generation"))) {
        buffer_add_text(out, "starting");
        return false;
    }
    json_int_t done = ready - (all - updated); /* The old pods may be among the ready ones. */
    buffer_printf(out, "%lld of %lld ready", (long long)(done > 0 ? done : 0), (long long)wanted);
    return updated == wanted && ready == wanted && all == wanted;
}

/* Each is said once. `said` keeps them by the name of their object. */
static void say_troubles(struct cluster *cluster, const json_t *workload, json_t *said)
{
    AUTO_FREE char *refusal = workload_refusal(cluster, workload);
    if (refusal && !text_equal(refusal, JSON_TEXT(said, object_name(workload)))) {
        command_warn("%s: %s", object_name(workload), refusal);
        json_object_set_new(said, object_name(workload), json_string(refusal));
    }
    AUTO_BUFFER struct buffer labels = {0};
    const char *key;
    json_t *value;
    json_object_foreach (JSON_AT(workload, "spec", "selector", "matchLabels"), key, value)
        buffer_printf(&labels, "%s%s=%s", labels.len > 0 ? "," : "", key, json_text(value));
    AUTO_JSON json_t *pods = NULL;
    const struct store_query query = {KIND_POD, object_namespace(workload), .labels = buffer_text(&labels)};
    error_free(cluster_collect(cluster, &query, &pods));
    JSON_FOR_EACH (pod, pods) {
        AUTO_ARENA struct arena arena = {0};
        const char *name = object_name(pod), *trouble = pod_trouble(pod, &arena);
        if (strchr(trouble, ':') && !text_equal(trouble, JSON_TEXT(said, name)))
            command_warn("%s: %s", name, trouble);
        json_object_set_new(said, name, json_string(trouble));
    }
}

static struct error *await_part(struct cluster *cluster, struct object_ref ref, int64_t patience_ms)
{
    AUTO_JSON json_t *said = json_object(), *lines = json_object();
    for (int64_t progressed_ms = clock_monotonic_ms(), asked_ms = progressed_ms;; usleep(POLL_MS * 1000)) {
        AUTO_JSON json_t *workload = NULL;
        AUTO_BUFFER struct buffer line = {0};
        TRY(cluster_get_object(cluster, ref, &workload));
        bool is_done = describe(workload, &line);
        int64_t now_ms = clock_monotonic_ms();
        if (!JSON_AT(lines, buffer_text(&line))) {
            fprintf(stderr, "%s: %s\n", ref.name, buffer_text(&line));
            json_object_set_new(lines, buffer_text(&line), json_true());
            progressed_ms = now_ms;
        }
        if (is_done)
            return NULL;
        bool gives_up = now_ms - progressed_ms > patience_ms;
        if (workload && (gives_up || now_ms - asked_ms > SLOW_AFTER_MS)) {
            say_troubles(cluster, workload, said);
            asked_ms = now_ms;
        }
        if (gives_up)
            return error_new(ETIMEDOUT,
                             "%s has made no progress for %s. It stays as it is: see 'lateen status', and run this "
                             "again to go on",
                             ref.name, duration_to_text(patience_ms).text);
    }
}

/* It does not wait: a load balancer can take minutes, and the rest of the mesh works without it. */
static struct error *warn_of_pending_gateway(struct cluster *cluster, const char *namespace)
{
    AUTO_JSON json_t *service = NULL;
    TRY(cluster_get_object(cluster, (struct object_ref){KIND_SERVICE, namespace, GATEWAY_NAME}, &service));
    const char *trouble = gateway_service_trouble(service);
    if (trouble)
        command_warn("Service " GATEWAY_NAME ": %s; " GATEWAY_SERVICE_REMEDY, trouble);
    return NULL;
}

struct error *progress_await_ready(struct cluster *cluster, const char *namespace, const json_t *release,
                                   int64_t patience_ms)
{
    AUTO_FREE char *control = release_control_name(release);
    const char *proxy = text_or(JSON_TEXT(release, "values", "proxy", "name"), PROXY_NAME);
    const struct {
        bool is_there;
        struct object_ref ref;
    } parts[] = {
        {release_has(release, "control"), {KIND_DEPLOYMENT, namespace, control}},
        {release_has(release, "agent"), {KIND_DAEMON_SET, namespace, AGENT_NAME}},
        {release_has(release, "proxy"), {KIND_DAEMON_SET, namespace, proxy}},
        {release_has_gateway(release), {KIND_DEPLOYMENT, namespace, GATEWAY_NAME}},
    };
    for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
        if (parts[i].is_there)
            TRY(await_part(cluster, parts[i].ref, patience_ms));
    }
    return release_has_gateway(release) ? warn_of_pending_gateway(cluster, namespace) : NULL;
}

struct error *progress_await_end(struct cluster *cluster, const char *namespace, const char *labels,
                                 int64_t patience_ms)
{
    size_t fewest = SIZE_MAX;
    for (int64_t progressed_ms = 0;; usleep(POLL_MS * 1000)) {
        AUTO_JSON json_t *pods = NULL;
        TRY(cluster_collect(cluster, &(struct store_query){KIND_POD, namespace, .labels = labels}, &pods));
        if (json_array_size(pods) == 0)
            return NULL;
        if (json_array_size(pods) < fewest) {
            fewest = json_array_size(pods);
            progressed_ms = clock_monotonic_ms();
            fprintf(stderr, "Pods still ending: %zu\n", fewest);
        }
        if (clock_monotonic_ms() - progressed_ms > patience_ms)
            return error_new(ETIMEDOUT, "pod %s has not ended; is its node down?",
                             object_name(json_array_get(pods, 0)));
    }
}
