/* kube/store.h on a directory. Watches follow the lists of changes, and inotify says when there is a new one.
 * The loop never waits for the lock, and no callback runs while the lock is held. */
#include "base/fd.h"
#include "base/file.h"
#include "base/log.h"
#include "kube/directory/token.h"
#include "kube/patch.h"
#include "kube/store_backend.h"
#include "net/loop.h"

#include <sys/inotify.h>

enum {
    LOCK_RETRY_MS = 2,
    POLL_MS = 50,          /* Without inotify, of which a user gets only 128 instances. */
    SAFETY_POLL_MS = 1000, /* With it, and after a failure. */
};

struct directory_store {
    struct store store;
    char *root;
    struct timer *timer;
    int inotify;
    struct event *notified;
    bool unsettled; /* Something was listed since the store last settled. */
    uint64_t settled_revision;
};

static struct directory_store *directory_store_of(struct store *store)
{
    return CONTAINER_OF(store, struct directory_store, store);
}

static void copy_field(json_t *to, const json_t *from, const char *field)
{
    json_object_del(to, field);
    json_object_set(to, field, JSON_AT(from, field));
}

/* Gives the object that the call leaves behind, or that it deletes. */
static struct error *write_in_batch(struct batch *batch, const struct store_call *call, json_t **ret)
{
    AUTO_JSON json_t *current = NULL;
    bool may_create = call->verb == STORE_CREATE || call->verb == STORE_APPLY;
    TRY(may_create ? batch_find(batch, call->ref, &current) : batch_get(batch, call->ref, &current));
    if (call->verb == STORE_CREATE && current)
        return error_new(EEXIST, "%s already exists", object_ref_to_text(call->ref).text);
    if (*call->uid && !text_equal(call->uid, object_uid(current)))
        return error_new(ESTALE, "%s has been replaced by another of that name", object_ref_to_text(call->ref).text);
    if (call->verb == STORE_DELETE) {
        if (*call->version && !text_equal(call->version, JSON_TEXT(current, "metadata", "resourceVersion")))
            return error_new(ESTALE, "%s has changed since it was read", object_ref_to_text(call->ref).text);
        *ret = json_incref(current);
        return batch_delete(batch, call->ref);
    }
    *ret = call->verb == STORE_PATCH || call->verb == STORE_APPLY ? patch_merge(current, call->body)
                                                                  : json_incref(call->body);
    if (current)
        copy_field(*ret, current, call->status ? "spec" : "status");
    return batch_replace(batch, call->ref, *ret);
}

static struct error *perform_write(const char *root, const struct store_call *call, json_t **ret)
{
    AUTO(batch_free) struct batch *batch = NULL;
    TRY(batch_try_begin(root, &batch));
    TRY(write_in_batch(batch, call, ret));
    return batch_commit(batch, NULL);
}

/* Fails if the call must wait for the lock. */
static bool answer(const char *root, struct store_call *call, bool may_write)
{
    AUTO_JSON json_t *result = NULL;
    AUTO_ERROR struct error *error = NULL;
    if (call->verb == STORE_REVIEW) {
        error = token_review(root, buffer_slice(&call->token), call->audience, &result);
        struct token_owner owner = {JSON_TEXT(result, "namespace"), JSON_TEXT(result, "account"),
                                    JSON_TEXT(result, "pod"), JSON_TEXT(result, "podUid")};
        store_call_finish_review(call, error, &owner);
        return true;
    }
    if (call->verb == STORE_GET)
        error = files_read_object(root, call->ref, &result);
    else if (!may_write || ((error = perform_write(root, call, &result)) && error->code == EAGAIN))
        return false;
    store_call_finish(call, error, result);
    return true;
}

/* Writes keep their order, and reads pass those that wait. Calls that callbacks make are left for the next pass. */
static bool answer_calls(struct directory_store *self)
{
    struct list due, waiting;
    list_init(&due);
    list_init(&waiting);
    list_move_all(&due, &self->store.calls);
    for (struct list *link; (link = list_pop(&due));) {
        if (!answer(self->root, CONTAINER_OF(link, struct store_call, link), list_is_empty(&waiting)))
            list_append(&waiting, link);
    }
    bool all_answered = list_is_empty(&waiting);
    list_move_all(&waiting, &self->store.calls);
    list_move_all(&self->store.calls, &waiting);
    return all_answered;
}

struct listed_object {
    struct object_ref ref;
    size_t len;
};

/* Objects are parsed one at a time, once the lock is free: as trees they take ten times the memory. */
struct listing {
    struct text_list entries;
    VECTOR(struct listed_object) objects;
    struct buffer texts;
};

static void listing_done(struct listing *listing)
{
    text_list_done(&listing->entries);
    VECTOR_DONE(&listing->objects);
    buffer_done(&listing->texts);
}

static struct error *read_listing(const char *root, const struct store_query *query, struct listing *out,
                                  uint64_t *ret_revision)
{
    AUTO(batch_free) struct batch *batch = NULL;
    TRY(batch_try_begin(root, &batch));
    TRY(batch_list(batch, query->kind, query->namespace, &out->entries));
    VECTOR_FOR_EACH (entry, &out->entries) {
        struct object_ref ref = files_entry_to_ref(query->kind, *entry);
        size_t start = out->texts.len;
        TRY(files_read_object_text(root, ref, &out->texts));
        VECTOR_PUSH(&out->objects, (struct listed_object){ref, out->texts.len - start});
    }
    return files_read_revision(root, ret_revision);
}

static struct error *list_objects(struct directory_store *self, struct store_watch *watch)
{
    __attribute__((cleanup(listing_done))) struct listing listing = {0};
    TRY(read_listing(self->root, &watch->query, &listing, &watch->revision));
    watch->listed = self->unsettled = true;
    store_watch_begin_listing(watch);
    struct slice texts = buffer_slice(&listing.texts);
    VECTOR_FOR_EACH (listed, &listing.objects) {
        AUTO_JSON json_t *object = NULL;
        struct slice text = slice_take_at_most(&texts, listed->len);
        if (log_failure(LOG_LEVEL_WARN, "store", files_parse_object(self->root, listed->ref, text, &object)))
            store_watch_keep(watch, listed->ref);
        else
            store_watch_see(watch, listed->ref.kind, object);
    }
    store_watch_end_listing(watch);
    return NULL;
}

static bool awaits(const struct store_watch *watch, uint64_t revision)
{
    return watch->listed && watch->revision + 1 == revision;
}

/* Watches that await a revision which is lost must list again. */
static void deliver(struct directory_store *self, uint64_t revision)
{
    AUTO_JSON json_t *changes = NULL;
    struct error *error = files_read_changes(self->root, revision, &changes);
    bool lost = log_failure(LOG_LEVEL_INFO, "store", error_wrap(error, "a watch fell behind, and lists again"));
    struct change change;
    for (size_t i = 0; change_parse(json_array_get(changes, i), &change); i++) {
        LIST_FOR_EACH (struct store_watch, watch, &self->store.watches, link) {
            if (awaits(watch, revision) && change.object)
                store_watch_see(watch, change.ref.kind, change.object);
            else if (awaits(watch, revision))
                store_watch_see_deletion(watch, change.ref);
        }
    }
    LIST_FOR_EACH (struct store_watch, watch, &self->store.watches, link) {
        if (awaits(watch, revision)) {
            watch->revision = revision;
            watch->listed = !lost;
        }
    }
}

static struct store_watch *first_unlisted(const struct store *store)
{
    LIST_FOR_EACH (struct store_watch, watch, &store->watches, link) {
        if (!watch->listed && !watch->cancelled)
            return watch;
    }
    return NULL;
}

/* Delivers what listed watches lack. One that is ahead of `head` has seen a store that was since replaced. */
static void catch_up(struct directory_store *self, uint64_t head)
{
    for (;;) {
        uint64_t oldest = head;
        LIST_FOR_EACH (struct store_watch, watch, &self->store.watches, link) {
            watch->listed = watch->listed && watch->revision <= head;
            if (watch->listed && watch->revision < oldest)
                oldest = watch->revision;
        }
        if (oldest == head)
            return;
        deliver(self, oldest + 1);
    }
}

static struct error *serve_watches(struct directory_store *self)
{
    LIST_FOR_EACH (struct store_watch, watch, &self->store.watches, link) {
        if (watch->cancelled)
            store_watch_free(watch);
    }
    uint64_t head = 0;
    do {
        for (struct store_watch *watch; (watch = first_unlisted(&self->store));)
            TRY(list_objects(self, watch));
        TRY(files_read_revision(self->root, &head));
        catch_up(self, head);
    } while (first_unlisted(&self->store));

    bool moved = self->unsettled || head != self->settled_revision;
    self->unsettled = false;
    self->settled_revision = head;
    if (moved && self->store.settled)
        self->store.settled(self->store.settled_context, head);
    return NULL;
}

static void run(void *context)
{
    struct directory_store *self = context;
    bool lock_busy = !answer_calls(self);
    AUTO_ERROR struct error *error = serve_watches(self);
    if (error && error->code == EAGAIN)
        lock_busy = true;
    else if (error)
        log_warn("store", "watch %s: %s", self->root, error->text);
    if (!timer_is_running(self->timer))
        timer_start(self->timer, lock_busy ? LOCK_RETRY_MS : self->notified || error ? SAFETY_POLL_MS : POLL_MS);
}

static void wake(struct store *store)
{
    timer_start(directory_store_of(store)->timer, 0);
}

/* What the events say does not matter, nor whether some were lost: the revision tells what is new. */
static void on_notified(evutil_socket_t fd, short what UNUSED, void *context)
{
    char events[4096];
    while (read(fd, events, sizeof(events)) > 0) {
    }
    wake(context);
}

static void directory_store_free(struct store *store)
{
    struct directory_store *self = directory_store_of(store);
    if (self->notified)
        event_free(self->notified);
    close_fd(&self->inotify);
    timer_free(self->timer);
    free(self->root);
    free(self);
}

struct error *store_open_directory(struct event_base *base, const char *path, struct store **ret)
{
    static const struct store_backend backend = {wake, directory_store_free};
    TRY(file_make_directories(path, 0700));
    struct directory_store *self = NEW(struct directory_store);
    store_init(&self->store, &backend);
    self->root = xstrdup(path);
    self->timer = timer_new(base, run, self);
    self->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (self->inotify >= 0 && inotify_add_watch(self->inotify, path, IN_MOVED_TO) >= 0) {
        self->notified = must_allocate(event_new(base, self->inotify, EV_READ | EV_PERSIST, on_notified, &self->store));
        event_add(self->notified, NULL);
    } else {
        log_failure(LOG_LEVEL_INFO, "store", error_from_errno(errno, "polling %s, for want of inotify", path));
    }
    *ret = &self->store;
    return NULL;
}
