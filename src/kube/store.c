#include "base/hash.h"
#include "base/metrics.h"
#include "base/text.h"
#include "kube/selector.h"
#include "kube/store_backend.h"

/* What a watch last said about one object. */
struct report {
    uint64_t version_digest;
    uint32_t listing; /* The last in which it was present. */
    uint32_t key_len;
    char texts[]; /* The namespace and the name, which are its key, and the UID. A NUL ends each. */
};

void store_init(struct store *store, const struct store_backend *backend)
{
    *store = (struct store){.backend = backend};
    list_init(&store->calls);
    list_init(&store->watches);
}

static void call_free(struct store_call *call)
{
    list_remove(&call->link);
    json_decref(call->body);
    buffer_wipe(&call->token);
    arena_done(&call->arena);
    free(call);
}

void store_free(struct store *store)
{
    if (!store)
        return;
    LIST_FOR_EACH (struct store_call, call, &store->calls, link)
        call_free(call);
    LIST_FOR_EACH (struct store_watch, watch, &store->watches, link)
        store_watch_free(watch);
    store->backend->free(store);
}

void store_on_settled(struct store *store, store_settled_fn *settled, void *context)
{
    store->settled = settled;
    store->settled_context = context;
}

static struct store_call *call_new(struct store *store, enum store_verb verb, struct object_ref ref,
                                   store_done_fn *done, void *context)
{
    struct store_call *call = NEW(struct store_call);
    *call = (struct store_call){.verb = verb, .ref.kind = ref.kind, .uid = "", .done = done, .context = context};
    call->ref.namespace = arena_dup(&call->arena, slice_of_text(ref.namespace));
    call->ref.name = arena_dup(&call->arena, slice_of_text(ref.name));
    list_append(&store->calls, &call->link);
    store->backend->wake(store);
    return call;
}

struct store_call *store_get(struct store *store, struct object_ref ref, store_done_fn *done, void *context)
{
    return call_new(store, STORE_GET, ref, done, context);
}

struct store_call *store_create(struct store *store, enum kind kind, const json_t *object, store_done_fn *done,
                                void *context)
{
    struct store_call *call = call_new(store, STORE_CREATE, object_ref_of(kind, object), done, context);
    call->body = json_deep_copy(object);
    return call;
}

struct store_call *store_update(struct store *store, enum kind kind, const json_t *object, store_done_fn *done,
                                void *context)
{
    struct store_call *call = call_new(store, STORE_UPDATE, object_ref_of(kind, object), done, context);
    call->body = json_deep_copy(object);
    return call;
}

struct store_call *store_patch(struct store *store, struct object_ref ref, const struct store_patch *patch,
                               store_done_fn *done, void *context)
{
    struct store_call *call = call_new(store, STORE_PATCH, ref, done, context);
    call->body = json_deep_copy(patch->merge);
    call->status = patch->status;
    call->uid = arena_dup(&call->arena, slice_of_text(patch->uid));
    return call;
}

struct store_call *store_apply(struct store *store, enum kind kind, const struct store_apply *apply,
                               store_done_fn *done, void *context)
{
    struct store_call *call = call_new(store, STORE_APPLY, object_ref_of(kind, apply->object), done, context);
    call->body = json_deep_copy(apply->object);
    call->manager = arena_dup(&call->arena, slice_of_text(apply->manager));
    return call;
}

struct store_call *store_delete(struct store *store, struct object_ref ref, const json_t *seen, store_done_fn *done,
                                void *context)
{
    struct store_call *call = call_new(store, STORE_DELETE, ref, done, context);
    call->uid = arena_dup(&call->arena, slice_of_text(object_uid(seen)));
    call->version = arena_dup(&call->arena, slice_of_text(JSON_TEXT(seen, "metadata", "resourceVersion")));
    return call;
}

struct store_call *store_delete_in_foreground(struct store *store, struct object_ref ref, const json_t *seen,
                                              store_done_fn *done, void *context)
{
    struct store_call *call = store_delete(store, ref, seen, done, context);
    call->foreground = true;
    return call;
}

struct store_call *store_review_token(struct store *store, struct slice token, const char *audience,
                                      store_reviewed_fn *reviewed, void *context)
{
    struct store_call *call = call_new(store, STORE_REVIEW, (struct object_ref){0}, NULL, context);
    buffer_add(&call->token, token);
    call->audience = arena_dup(&call->arena, slice_of_text(audience));
    call->reviewed = reviewed;
    return call;
}

void store_call_cancel(struct store_call *call)
{
    if (!call)
        return;
    call->done = NULL;
    call->reviewed = NULL;
}

void store_call_finish(struct store_call *call, const struct error *error, const json_t *object)
{
    if (call->done)
        call->done(call->context, error, error ? NULL : object);
    call_free(call);
}

void store_call_finish_review(struct store_call *call, const struct error *error, const struct token_owner *owner)
{
    if (call->reviewed)
        call->reviewed(call->context, error, error ? NULL : owner);
    call_free(call);
}

struct store_watch *store_watch(struct store *store, const struct store_query *query,
                                const struct store_watcher *watcher)
{
    struct store_watch *watch = NEW(struct store_watch);
    *watch = (struct store_watch){.store = store, .query.kind = query->kind, .watcher = *watcher};
    if (!text_is_empty(query->namespace) && kind_info(query->kind)->namespaced)
        watch->query.namespace = arena_dup(&watch->arena, slice_of_text(query->namespace));
    watch->query.fields = arena_dup(&watch->arena, slice_of_text(query->fields));
    watch->query.labels = arena_dup(&watch->arena, slice_of_text(query->labels));
    watch->query.background = query->background;
    list_append(&store->watches, &watch->link);
    store->backend->wake(store);
    return watch;
}

void store_watch_cancel(struct store_watch *watch)
{
    if (!watch)
        return;
    watch->cancelled = true;
    watch->store->backend->wake(watch->store);
}

void store_watch_free(struct store_watch *watch)
{
    list_remove(&watch->link);
    MAP_FOR_EACH (struct report, report, &watch->reported)
        free(report);
    map_done(&watch->reported);
    arena_done(&watch->arena);
    free(watch);
}

static void add_with_nul(struct buffer *out, const char *text)
{
    buffer_add_text(out, text_or(text, ""));
    buffer_add_byte(out, '\0');
}

static void add_key(struct buffer *out, struct object_ref ref)
{
    add_with_nul(out, kind_info(ref.kind)->namespaced ? ref.namespace : "");
    add_with_nul(out, ref.name);
}

static const char *report_uid(const struct report *report)
{
    return report->texts + report->key_len;
}

static struct report *find_report(const struct store_watch *watch, struct object_ref ref)
{
    if (ref.kind != watch->query.kind)
        return NULL;
    AUTO_BUFFER struct buffer key = {0};
    add_key(&key, ref);
    return map_get(&watch->reported, buffer_slice(&key));
}

static void retract(struct store_watch *watch, struct report *report)
{
    map_remove(&watch->reported, slice_of(report->texts, report->key_len));
    struct object_ref ref = {watch->query.kind, report->texts, strchr(report->texts, '\0') + 1};
    if (!watch->cancelled && watch->watcher.deleted)
        watch->watcher.deleted(watch->watcher.context, ref, report_uid(report));
    free(report);
}

static struct report *report_new(struct store_watch *watch, struct object_ref ref, const char *uid)
{
    AUTO_BUFFER struct buffer texts = {0};
    add_key(&texts, ref);
    size_t key_len = texts.len;
    add_with_nul(&texts, uid);
    struct report *report = xcalloc(1, sizeof(*report) + texts.len);
    report->key_len = (uint32_t)key_len;
    memcpy(report->texts, texts.data, texts.len);
    map_put(&watch->reported, slice_of(report->texts, key_len), report);
    return report;
}

void store_watch_see(struct store_watch *watch, enum kind kind, const json_t *object)
{
    struct object_ref ref = object_ref_of(kind, object);
    if (kind != watch->query.kind || (watch->query.namespace && !text_equal(watch->query.namespace, ref.namespace)))
        return;
    if (field_selector_matches(watch->query.fields, object) &&
        label_query_matches(watch->query.labels, JSON_AT(object, "metadata", "labels")))
        store_watch_report(watch, object);
    else
        store_watch_see_deletion(watch, ref);
}

void store_watch_report(struct store_watch *watch, const json_t *object)
{
    enum kind kind = watch->query.kind;
    struct object_ref ref = object_ref_of(kind, object);
    struct report *report = find_report(watch, ref);
    if (report && !text_equal(report_uid(report), object_uid(object)))
        retract(watch, TAKE_PTR(report));
    uint64_t version_digest = hash_for_table(slice_of_text(JSON_TEXT(object, "metadata", "resourceVersion")));
    bool is_news = !report || report->version_digest != version_digest;
    if (!report)
        report = report_new(watch, ref, object_uid(object));
    report->listing = watch->listing;
    report->version_digest = version_digest;
    if (is_news && !watch->cancelled)
        watch->watcher.changed(watch->watcher.context, kind, object);
}

void store_watch_see_deletion(struct store_watch *watch, struct object_ref ref)
{
    struct report *report = find_report(watch, ref);
    if (report)
        retract(watch, report);
}

void store_watch_begin_listing(struct store_watch *watch)
{
    watch->listing++;
}

void store_watch_keep(struct store_watch *watch, struct object_ref ref)
{
    struct report *report = find_report(watch, ref);
    if (report)
        report->listing = watch->listing;
}

void store_watch_end_listing(struct store_watch *watch)
{
    AUTO_VECTOR VECTOR(struct report *) gone = {0};
    MAP_FOR_EACH (struct report, report, &watch->reported) {
        if (report->listing != watch->listing)
            VECTOR_PUSH(&gone, report);
    }
    VECTOR_FOR_EACH (report, &gone)
        retract(watch, *report);
    bool first = !watch->synced;
    watch->synced = true;
    if (first && !watch->cancelled && watch->watcher.synced)
        watch->watcher.synced(watch->watcher.context, watch->query.kind);
}

void store_add_health(const struct store *store, struct store_health *sum)
{
    LIST_FOR_EACH (struct store_watch, watch, &store->watches, link)
        sum->failing_watches += watch->failing && !watch->cancelled;
    sum->watch_failures += store->watch_failures;
}

void store_health_write_metrics(const struct store_health *health, struct buffer *out)
{
    static const struct metric failing = {"lateen_store_failing_watches", METRIC_GAUGE,
                                          "Watches whose objects may be out of date."};
    static const struct metric failures = {"lateen_store_watch_failures", METRIC_COUNTER,
                                           "List and watch requests that failed."};
    metrics_write_single(out, &failing, health->failing_watches);
    metrics_write_single(out, &failures, health->watch_failures);
}

void store_write_metrics(const struct store *store, struct buffer *out)
{
    struct store_health health = {0};
    store_add_health(store, &health);
    store_health_write_metrics(&health, out);
}
