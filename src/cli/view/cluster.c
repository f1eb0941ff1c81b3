#include "cli/view/cluster.h"

#include "base/clock.h"
#include "base/log.h"
#include "kube/api/backend.h"
#include "net/loop.h"

struct cluster {
    struct event_base *loop;
    struct store *store;
};

struct listing {
    struct event_base *loop;
    struct store_watch *watch;
    cluster_visit_fn *visit;
    void *context;
    struct error *failure;
};

struct error *cluster_open(const struct store_choice *choice, struct cluster **ret)
{
    TRY(log_filter_start("store=warn"));
    AUTO(loop_free) struct event_base *loop = loop_new();
    struct store *store = NULL;
    TRY(store_open(loop, &(struct store_choice){NULL, choice->kubeconfig, choice->context, .is_for_command = true},
                   &store));
    *ret = NEW(struct cluster);
    **ret = (struct cluster){TAKE_PTR(loop), store};
    return NULL;
}

void cluster_free(struct cluster *cluster)
{
    if (!cluster)
        return;
    store_free(cluster->store);
    loop_free(cluster->loop);
    free(cluster);
}

const struct api_access *cluster_access(const struct cluster *cluster)
{
    return api_client_access(api_store_client(cluster->store));
}

/* The watch is cancelled before it starts to watch, so the right to list is enough. */
static void on_synced(void *context, enum kind kind UNUSED)
{
    struct listing *listing = context;
    store_watch_cancel(TAKE_PTR(listing->watch));
    loop_stop(listing->loop);
}

static void on_changed(void *context, enum kind kind, const json_t *object)
{
    struct listing *listing = context;
    listing->failure = listing->visit(listing->context, kind, (json_t *)object);
    if (listing->failure)
        on_synced(listing, kind);
}

static void on_deleted(void *context UNUSED, struct object_ref ref UNUSED, const char *uid UNUSED)
{
}

static void on_failed(void *context, enum kind kind, const struct error *error)
{
    struct listing *listing = context;
    listing->failure = error_new(error->code == EPERM ? EPERM : EIO, "%s", error->text);
    on_synced(listing, kind);
}

struct error *cluster_list(struct cluster *cluster, const struct store_query *query, cluster_visit_fn *visit,
                           void *context)
{
    struct listing listing = {.loop = cluster->loop, .visit = visit, .context = context};
    const struct store_watcher watcher = {
        .changed = on_changed, .deleted = on_deleted, .synced = on_synced, .failed = on_failed, .context = &listing};
    listing.watch = store_watch(cluster->store, query, &watcher);
    cluster_wait(cluster);
    return listing.failure;
}

struct error *visit_to_append(void *array, enum kind kind UNUSED, json_t *object)
{
    json_array_append(array, object);
    return NULL;
}

struct error *visit_to_file_by_name(void *by_name, enum kind kind UNUSED, json_t *object)
{
    json_object_set(by_name, object_name(object), object);
    return NULL;
}

struct error *cluster_collect(struct cluster *cluster, const struct store_query *query, json_t **ret)
{
    AUTO_JSON json_t *objects = json_array();
    TRY(cluster_list(cluster, query, visit_to_append, objects));
    *ret = TAKE_PTR(objects);
    return NULL;
}

struct exchange {
    struct cluster *cluster;
    struct error *failure;
    json_t *answer;
    struct buffer *text;
};

static void on_done(void *context, const struct api_result *result)
{
    struct exchange *exchange = context;
    if (result->error)
        exchange->failure = error_new(result->error->code, "%s", result->error->text);
    else
        exchange->answer = json_incref((json_t *)result->body);
    cluster_stop_waiting(exchange->cluster);
}

static void on_text(void *context, struct slice bytes)
{
    buffer_add(((struct exchange *)context)->text, bytes);
}

static struct error *run_exchange(struct exchange *exchange, const char *method, const char *path, const json_t *body)
{
    const struct api_handler handler = {.done = on_done, .text = exchange->text ? on_text : NULL};
    const struct api_request_options options = {
        .method = method,
        .path = path,
        .content_type = text_equal(method, "PATCH") ? "application/merge-patch+json" : "application/json",
        .body = body,
        .shape = exchange->text ? BODY_EVENTS : BODY_OBJECT,
        .is_repeatable = text_equal(method, "GET"),
        .answer_limit_ms = SECONDS(30),
        .body_limit_ms = MINUTES(2),
    };
    struct api_request *request UNUSED =
        api_request_start(api_store_client(exchange->cluster->store), &options, &handler, exchange);
    cluster_wait(exchange->cluster);
    return error_wrap(exchange->failure, "%s %s", method, path);
}

struct error *cluster_request(struct cluster *cluster, const char *method, const char *path, const json_t *body,
                              json_t **ret)
{
    struct exchange exchange = {.cluster = cluster};
    TRY(run_exchange(&exchange, method, path, body));
    if (ret)
        *ret = exchange.answer;
    else
        json_decref(exchange.answer);
    return NULL;
}

static struct error *unless_missing(struct error *error)
{
    if (!error || error->code != ENOENT)
        return error;
    error_free(error);
    return NULL;
}

struct error *cluster_get(struct cluster *cluster, const char *path, json_t **ret)
{
    *ret = NULL;
    return unless_missing(cluster_request(cluster, "GET", path, NULL, ret));
}

struct error *cluster_has_group(struct cluster *cluster, const char *name, bool *ret)
{
    AUTO_JSON json_t *list = NULL;
    TRY(cluster_request(cluster, "GET", "/apis", NULL, &list));
    *ret = json_find_named(JSON_AT(list, "groups"), name) != NULL;
    return NULL;
}

char *cluster_path_of(struct object_ref ref)
{
    struct buffer path = {0};
    api_add_collection_path(&path, ref.kind, 0, ref.namespace);
    if (ref.name) {
        buffer_add_byte(&path, '/');
        url_add_escaped(&path, ref.name);
    }
    return buffer_take_text(&path);
}

struct error *cluster_get_object(struct cluster *cluster, struct object_ref ref, json_t **ret)
{
    AUTO_FREE char *path = cluster_path_of(ref);
    return cluster_get(cluster, path, ret);
}

struct error *cluster_delete(struct cluster *cluster, struct object_ref ref)
{
    AUTO_FREE char *path = cluster_path_of(ref);
    return unless_missing(cluster_request(cluster, "DELETE", path, NULL, NULL));
}

struct error *cluster_get_text(struct cluster *cluster, const char *path, struct buffer *out)
{
    return run_exchange(&(struct exchange){cluster, .text = out}, "GET", path, NULL);
}

void cluster_forward(struct cluster *cluster, const struct forward_request *request, forward_done_fn *done,
                     void *context)
{
    forward_start(cluster->loop, api_store_client(cluster->store), request, done, context);
}

/* Not loop_run: a signal should end the command as it ends any other. */
void cluster_wait(struct cluster *cluster)
{
    event_base_dispatch(cluster->loop);
}

void cluster_stop_waiting(struct cluster *cluster)
{
    loop_stop(cluster->loop);
}
