/* Serves one watch: lists in pages, then follows the changes from the list's version. */
#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "kube/api/backend.h"
#include "kube/api/progress.h"
#include "kube/api/refusal.h"
#include "net/loop.h"

enum {
    PAGE_SIZE = 500,
    ANSWER_LIMIT_MS = SECONDS(70), /* The server gives a list 60 s, and then says why it failed. */
    LIST_LIMIT_MS = MINUTES(5),
    /* The server is asked to end a stream after one or two of these, so one that goes on is known to be stuck. */
    STREAM_SECONDS = 300,
    STREAM_GRACE_MS = SECONDS(30),
    IGNORED_CRD_POLL_MS = MINUTES(1), /* Most clusters never get these, and only a warning waits for them. */
};

struct follower {
    struct list link;
    struct api_store *self;
    struct store_watch *watch;
    struct watch_progress progress;
    struct timer *pause;
    struct api_request *request;
    int64_t accepted_ms; /* Zero until the request is. */
    char *version;       /* Up to which all has been reported. */
    char *next_page;
    char *complaint; /* The last failure, until the watch works again. */
};

static const struct kind_info *info_of(const struct follower *follower)
{
    return kind_info(follower->watch->query.kind);
}

static void note_news(struct follower *follower)
{
    follower->self->unsettled = true;
    api_store_wake(follower->self);
}

static void note_recovery(struct follower *follower)
{
    if (follower->complaint)
        log_info("store", "watching %s again", info_of(follower)->plural);
    text_replace(&follower->complaint, NULL);
    follower->watch->failing = false;
}

static void complain(struct follower *follower, const struct error *cause)
{
    struct store_watch *watch = follower->watch;
    const char *namespace = watch->query.namespace;
    AUTO_ERROR struct error *error =
        error_new(cause->code, "%s %s%s%s: %s", follower->progress.request == WATCH_CHANGES ? "watch" : "list",
                  info_of(follower)->plural, namespace ? " in " : "", text_or(namespace, ""), cause->text);
    watch->failing = true;
    watch->store->watch_failures++;
    if (watch->watcher.failed) {
        if (!watch->cancelled)
            watch->watcher.failed(watch->watcher.context, watch->query.kind, error);
        return;
    }
    log_printf(text_equal(follower->complaint, error->text) ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARN, "store", "%s",
               error->text);
    text_replace(&follower->complaint, error->text);
}

static void advance(struct follower *follower, enum watch_outcome outcome, int64_t least_delay_ms)
{
    int64_t lasted_ms = follower->accepted_ms ? clock_monotonic_ms() - follower->accepted_ms : 0;
    struct watch_step step = watch_progress_step(&follower->progress, outcome, lasted_ms);
    follower->request = NULL;
    timer_start(follower->pause, step.delay_ms > least_delay_ms ? step.delay_ms : least_delay_ms);
    if (step.became_absent) {
        log_printf(kind_is_ignored(follower->watch->query.kind) ? LOG_LEVEL_DEBUG : LOG_LEVEL_INFO, "store",
                   "the cluster has no CRD for %s; they count as none until it does", info_of(follower)->plural);
        store_watch_begin_listing(follower->watch);
        store_watch_end_listing(follower->watch);
        note_news(follower);
    }
    if (follower->progress.is_absent && outcome != WATCH_FAILED)
        note_recovery(follower);
}

static void fail(struct follower *follower, const struct api_result *result)
{
    enum watch_request request = follower->progress.request;
    enum watch_outcome outcome = WATCH_FAILED;
    if (result->status == 404 && info_of(follower)->custom && request != WATCH_CHECK_SERVER) {
        outcome = WATCH_NOT_FOUND;
    } else if ((request == WATCH_NEXT_PAGE || request == WATCH_CHANGES) &&
               (result->status == 410 || api_status_has_cause(result->body, "reason", "ResourceVersionTooLarge"))) {
        log_info("store", "listing %s again: %s", info_of(follower)->plural, result->error->text);
        outcome = WATCH_EXPIRED;
    } else {
        complain(follower, result->error);
        /* To resume would be to meet the same answer again. */
        if (result->error->code == EBADMSG || result->error->code == EINVAL)
            outcome = WATCH_EXPIRED;
    }
    advance(follower, outcome, result->retry_after_ms);
}

static void fail_on_nonsense(struct follower *follower, const char *what)
{
    AUTO_ERROR struct error *error = error_new(EBADMSG, "%s", what);
    fail(follower, &(struct api_result){.error = error});
}

static bool on_object(void *context, json_t *object)
{
    struct follower *follower = context;
    if (!*object_name(object)) {
        fail_on_nonsense(follower, "an object has no name");
        return false;
    }
    api_set_type(object, follower->watch->query.kind, 0);
    store_watch_report(follower->watch, object);
    note_news(follower);
    return true;
}

static void on_page_done(void *context, const struct api_result *result)
{
    struct follower *follower = context;
    const char *version = JSON_TEXT(result->body, "metadata", "resourceVersion");
    const char *next_page = JSON_TEXT(result->body, "metadata", "continue");
    if (result->error) {
        fail(follower, result);
    } else if (!*version || !json_object_get(result->body, "items")) {
        fail_on_nonsense(follower, "the answer is not a list");
    } else if (*next_page) {
        text_replace(&follower->next_page, next_page);
        advance(follower, WATCH_MORE_PAGES, 0);
    } else {
        if (follower->progress.is_absent)
            log_info("store", "the cluster now has a CRD for %s", info_of(follower)->plural);
        follower->self->version_ages[follower->watch->query.kind] = follower->progress.version_age;
        text_replace(&follower->version, version);
        store_watch_end_listing(follower->watch);
        note_news(follower);
        advance(follower, WATCH_COMPLETE, 0);
    }
}

static void on_stream_accepted(void *context)
{
    struct follower *follower = context;
    follower->accepted_ms = clock_monotonic_ms();
    note_recovery(follower);
}

static bool on_event(void *context, json_t *event)
{
    struct follower *follower = context;
    const char *type = JSON_TEXT(event, "type");
    json_t *object = JSON_AT(event, "object");
    const char *version = JSON_TEXT(object, "metadata", "resourceVersion");
    if (text_equal(type, "ERROR")) {
        int status = (int)json_integer_value(JSON_AT(object, "code"));
        AUTO_ERROR struct error *error = api_refusal(status, object, (struct slice){0});
        fail(follower, &(struct api_result){.error = error, .status = status, .body = object});
        return false;
    }
    bool is_change = text_equal(type, "ADDED") || text_equal(type, "MODIFIED"),
         is_deletion = text_equal(type, "DELETED");
    if (!*version || !(is_change || is_deletion || text_equal(type, "BOOKMARK"))) {
        fail_on_nonsense(follower, "the answer is not a watch event");
        return false;
    }
    text_replace(&follower->version, version);
    if (is_deletion) {
        store_watch_see_deletion(follower->watch, object_ref_of(follower->watch->query.kind, object));
        note_news(follower);
    }
    return !is_change || on_object(follower, object);
}

static void on_done(void *context, const struct api_result *result)
{
    struct follower *follower = context;
    if (result->error)
        fail(follower, result);
    else if (follower->progress.request == WATCH_CHECK_SERVER &&
             !text_equal(JSON_TEXT(result->body, "kind"), "APIVersions"))
        fail_on_nonsense(follower, "the server does not answer as an API server");
    else
        advance(follower, WATCH_COMPLETE, 0);
}

static void add_parameter(struct buffer *path, const char *name, const char *value)
{
    if (text_is_empty(value))
        return;
    buffer_printf(path, "%c%s=", strchr(buffer_text(path), '?') ? '&' : '?', name);
    url_add_escaped(path, value);
}

static void add_number(struct buffer *path, const char *name, int64_t value)
{
    AUTO_FREE char *text = xasprintf("%lld", (long long)value);
    add_parameter(path, name, text);
}

static void add_query(struct buffer *path, const struct follower *follower)
{
    const struct store_query *query = &follower->watch->query;
    api_add_collection_path(path, query->kind, follower->progress.version_age, query->namespace);
    add_parameter(path, "fieldSelector", query->fields);
    add_parameter(path, "labelSelector", query->labels);
}

static struct api_request *start_get(struct follower *follower, const char *path, enum body_shape shape,
                                     int64_t body_limit_ms, const struct api_handler *handler)
{
    const struct api_request_options options = {
        .method = "GET",
        .path = path,
        .shape = shape,
        .is_repeatable = true,
        .answer_limit_ms = ANSWER_LIMIT_MS,
        .body_limit_ms = body_limit_ms,
    };
    return api_request_start(follower->self->client, &options, handler, follower);
}

/* A list names no resourceVersion, so it is current. One from a lagging cache could bring back a deleted policy. */
static struct api_request *request_page(struct follower *follower, const char *continuation)
{
    static const struct api_handler handler = {.piece = on_object, .done = on_page_done};
    AUTO_BUFFER struct buffer path = {0};
    add_query(&path, follower);
    if (continuation || !follower->progress.is_unpaged)
        add_number(&path, "limit", PAGE_SIZE);
    add_parameter(&path, "continue", continuation);
    return start_get(follower, buffer_text(&path), BODY_LIST, LIST_LIMIT_MS, &handler);
}

static struct api_request *request_changes(struct follower *follower)
{
    static const struct api_handler handler = {.accepted = on_stream_accepted, .piece = on_event, .done = on_done};
    int64_t seconds = STREAM_SECONDS + (int64_t)random_below(STREAM_SECONDS);
    AUTO_BUFFER struct buffer path = {0};
    add_query(&path, follower);
    add_parameter(&path, "watch", "true");
    add_parameter(&path, "allowWatchBookmarks", "true");
    add_parameter(&path, "resourceVersion", follower->version);
    add_number(&path, "timeoutSeconds", seconds);
    return start_get(follower, buffer_text(&path), BODY_EVENTS, SECONDS(seconds) + STREAM_GRACE_MS, &handler);
}

static void send_request(void *context)
{
    static const struct api_handler check_handler = {.done = on_done};
    struct follower *follower = context;
    if (follower->watch->cancelled)
        return;
    follower->accepted_ms = 0;
    switch (follower->progress.request) {
    case WATCH_FIRST_PAGE:
        store_watch_begin_listing(follower->watch);
        follower->request = request_page(follower, NULL);
        break;
    case WATCH_NEXT_PAGE:
        follower->request = request_page(follower, follower->next_page);
        break;
    case WATCH_CHANGES:
        follower->request = request_changes(follower);
        break;
    case WATCH_CHECK_SERVER:
        follower->request = start_get(follower, "/api", BODY_OBJECT, LIST_LIMIT_MS, &check_handler);
        break;
    }
}

static void follower_start(struct api_store *self, struct store_watch *watch)
{
    unsigned oldest_age = 0;
    while (kind_version(watch->query.kind, oldest_age + 1))
        oldest_age++;
    struct follower *follower = NEW(struct follower);
    *follower = (struct follower){
        .self = self,
        .watch = watch,
        .progress = watch_progress_start(oldest_age),
        .pause = timer_new(self->loop, send_request, follower),
    };
    if (kind_is_ignored(watch->query.kind))
        follower->progress.while_absent.longest_ms = IGNORED_CRD_POLL_MS;
    list_append(&self->followers, &follower->link);
    watch->listed = true;
    send_request(follower);
}

static void follower_free(struct follower *follower)
{
    list_remove(&follower->link);
    api_request_cancel(follower->request);
    timer_free(follower->pause);
    free(follower->version);
    free(follower->next_page);
    free(follower->complaint);
    free(follower);
}

void api_followers_update(struct api_store *self)
{
    LIST_FOR_EACH (struct follower, follower, &self->followers, link) {
        if (follower->watch->cancelled)
            follower_free(follower);
    }
    LIST_FOR_EACH (struct store_watch, watch, &self->store.watches, link) {
        if (watch->cancelled)
            store_watch_free(watch);
        else if (!watch->listed)
            follower_start(self, watch);
    }
}

void api_followers_free(struct api_store *self)
{
    LIST_FOR_EACH (struct follower, follower, &self->followers, link)
        follower_free(follower);
}
