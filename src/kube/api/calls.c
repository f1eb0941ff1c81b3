/* Turns the store's calls into requests, a few at a time. Writes to one object are sent in order. */
#include "base/clock.h"
#include "kube/api/backend.h"
#include "kube/api/refusal.h"
#include "kube/api/review.h"
#include "kube/validate.h"

static const struct lane_limits {
    size_t width; /* Together with the watches, well below the 100 streams that a connection may be limited to. */
    int64_t time_ms;
} lane_limits[LANE_COUNT] = {
    [LANE_READS] = {32, SECONDS(15)},
    [LANE_WRITES] = {8, SECONDS(35)}, /* An admission webhook may take 30 s. */
    [LANE_LEASES] = {8, SECONDS(5)},  /* Leaves time for another try before the lead is lost. */
};

static const struct verb_form {
    const char *name, *method, *content_type;
} forms[] = {
    [STORE_GET] = {"get", "GET", NULL},
    [STORE_CREATE] = {"create", "POST", "application/json"},
    [STORE_UPDATE] = {"update", "PUT", "application/json"},
    [STORE_PATCH] = {"patch", "PATCH", "application/merge-patch+json"},
    [STORE_APPLY] = {"apply", "PATCH", "application/apply-patch+yaml"},
    [STORE_DELETE] = {"delete", "DELETE", "application/json"},
    [STORE_REVIEW] = {"create", "POST", "application/json"},
};

struct sent_call {
    struct list link;
    struct api_store *self;
    struct store_call *call;
    struct api_request *request;
};

static bool only_reads(const struct store_call *call)
{
    return call->verb == STORE_GET || call->verb == STORE_REVIEW;
}

static enum lane_name lane_of(const struct store_call *call)
{
    return call->ref.kind == KIND_LEASE ? LANE_LEASES : only_reads(call) ? LANE_READS : LANE_WRITES;
}

/* Takes `error`. */
static void fail(struct store_call *call, struct error *error)
{
    if (call->verb == STORE_REVIEW) {
        error = error->code == EACCES ? error : error_wrap(error, "create TokenReview");
        store_call_finish_review(call, error, NULL);
    } else {
        error = error_wrap(error, "%s %s%s", forms[call->verb].name, call->status ? "the status of " : "",
                           object_ref_to_text(call->ref).text);
        store_call_finish(call, error, NULL);
    }
    error_free(error);
}

static void finish_review(struct store_call *call, const json_t *answer)
{
    struct token_owner owner;
    struct error *error = review_read(&call->arena, answer, call->audience, &owner);
    if (error)
        fail(call, error);
    else
        store_call_finish_review(call, NULL, &owner);
}

static void finish(struct store_call *call, const struct api_result *result)
{
    if (result->error) {
        fail(call, error_new(result->error->code, "%s", result->error->text));
    } else if (call->verb == STORE_REVIEW) {
        finish_review(call, result->body);
    } else if (call->verb == STORE_DELETE && api_is_status(result->body)) {
        AUTO_JSON json_t *remains = object_new(call->ref);
        store_call_finish(call, NULL, remains);
    } else if (!text_equal(object_name(result->body), call->ref.name)) {
        fail(call, error_new(EBADMSG, "the answer is not that object"));
    } else {
        AUTO_JSON json_t *object = json_copy((json_t *)result->body);
        api_set_type(object, call->ref.kind, 0);
        store_call_finish(call, NULL, object);
    }
}

static struct store_call *take_call(struct sent_call *sent)
{
    struct store_call *call = sent->call;
    sent->self->lanes[lane_of(call)].sent_count--;
    list_remove(&sent->link);
    free(sent);
    return call;
}

static void on_done(void *context, const struct api_result *result)
{
    struct sent_call *sent = context;
    api_store_wake(sent->self);
    finish(take_call(sent), result);
}

static void add_path(struct buffer *out, const struct store_call *call, unsigned version_age)
{
    api_add_collection_path(out, call->ref.kind, version_age, call->ref.namespace);
    if (call->verb != STORE_CREATE) {
        buffer_add_byte(out, '/');
        url_add_escaped(out, call->ref.name);
    }
    if (call->status)
        buffer_add_text(out, "/status");
    if (call->verb == STORE_APPLY) {
        buffer_add_text(out, "?force=true&fieldManager=");
        url_add_escaped(out, call->manager);
    }
}

static json_t *body_of(const struct store_call *call, unsigned version_age)
{
    if (call->verb == STORE_DELETE) /* Left to itself, the server orphans the pods of a Job. */
        return json_pack("{s:s, s:{s:s*, s:s*}}", "propagationPolicy", call->foreground ? "Foreground" : "Background",
                         "preconditions", "uid", text_or(call->uid, NULL), "resourceVersion",
                         text_or(call->version, NULL));
    if (call->verb != STORE_PATCH)
        api_set_type(call->body, call->ref.kind, version_age);
    else if (*call->uid)
        json_object_set_new(json_ensure_object(call->body, "metadata"), "uid", json_string(call->uid));
    return json_incref(call->body);
}

static void start_request(struct sent_call *sent, enum store_verb verb, const char *path, const json_t *body,
                          const struct api_handler *handler)
{
    int64_t time_ms = lane_limits[lane_of(sent->call)].time_ms;
    const struct api_request_options options = {
        .method = forms[verb].method,
        .path = path,
        .content_type = forms[verb].content_type,
        .body = body,
        .is_repeatable = verb == STORE_GET || verb == STORE_REVIEW,
        .answer_limit_ms = time_ms,
        .body_limit_ms = time_ms,
    };
    sent->request = api_request_start(sent->self->client, &options, handler, sent);
}

static const struct api_handler final_handler = {.done = on_done};

static void request_object(struct sent_call *sent, enum store_verb verb, const struct api_handler *handler)
{
    unsigned version_age = sent->self->version_ages[sent->call->ref.kind];
    AUTO_BUFFER struct buffer path = {0};
    add_path(&path, sent->call, version_age);
    AUTO_JSON json_t *body = verb == STORE_GET ? NULL : body_of(sent->call, version_age);
    start_request(sent, verb, buffer_text(&path), body, handler);
}

/* The status subresource of a custom kind ignores the UID in a patch, but not the resourceVersion. */
static bool must_look_uid_up(const struct store_call *call)
{
    return call->status && *call->uid && kind_info(call->ref.kind)->custom &&
           !*JSON_TEXT(call->body, "metadata", "resourceVersion");
}

static void on_uid_looked_up(void *context, const struct api_result *result)
{
    struct sent_call *sent = context;
    if (result->error) {
        on_done(sent, result);
    } else if (!text_equal(object_uid(result->body), sent->call->uid)) {
        AUTO_ERROR struct error *error = error_new(ESTALE, "it has been replaced by another of that name");
        on_done(sent, &(struct api_result){.error = error});
    } else {
        json_object_set(json_ensure_object(sent->call->body, "metadata"), "resourceVersion",
                        JSON_AT(result->body, "metadata", "resourceVersion"));
        request_object(sent, STORE_PATCH, &final_handler);
    }
}

static struct error *send_call(struct api_store *self, struct store_call *call)
{
    static const struct api_handler uid_handler = {.done = on_uid_looked_up};
    AUTO_JSON json_t *review = NULL;
    if (call->verb == STORE_REVIEW) {
        TRY(review_write(buffer_slice(&call->token), call->audience, &review));
    } else if (!object_ref_is_valid(call->ref)) { /* An empty name, or "..", would reach something else. */
        bool creates = call->verb == STORE_CREATE || call->verb == STORE_APPLY;
        return error_new(creates ? EINVAL : ENOENT, "the name or the namespace is not valid");
    }
    struct lane *lane = &self->lanes[lane_of(call)];
    struct sent_call *sent = NEW(struct sent_call);
    *sent = (struct sent_call){.self = self, .call = call};
    list_append(&lane->sent, &sent->link);
    lane->sent_count++;
    if (review)
        start_request(sent, STORE_REVIEW, REVIEW_PATH, review, &final_handler);
    else if (must_look_uid_up(call))
        request_object(sent, STORE_GET, &uid_handler);
    else
        request_object(sent, call->verb, &final_handler);
    return NULL;
}

static bool must_wait(const struct lane *lane, const struct store_call *call)
{
    if (lane_of(call) == LANE_READS)
        return false;
    LIST_FOR_EACH (struct sent_call, sent, &lane->sent, link) {
        struct object_ref ref = sent->call->ref;
        if (ref.kind == call->ref.kind && text_equal(ref.name, call->ref.name) &&
            text_equal(ref.namespace, call->ref.namespace))
            return true;
    }
    return false;
}

/* A cancelled call stays in its list until here. Even a full lane is gone through to its end, because strangers can
 * start and abandon reviews, each with a token, faster than the server answers those ahead of them. */
static void fill_lane(struct api_store *self, enum lane_name name)
{
    struct lane *lane = &self->lanes[name];
    LIST_FOR_EACH (struct store_call, call, &lane->waiting, link) {
        if (only_reads(call) && !call->done && !call->reviewed) {
            store_call_finish(call, NULL, NULL);
        } else if (lane->sent_count < lane_limits[name].width && !must_wait(lane, call)) {
            list_remove(&call->link);
            struct error *error = send_call(self, call);
            if (error)
                fail(call, error);
        }
    }
}

void api_calls_send(struct api_store *self)
{
    for (struct list *link; (link = list_pop(&self->store.calls));)
        list_append(&self->lanes[lane_of(CONTAINER_OF(link, struct store_call, link))].waiting, link);
    for (int name = 0; name < LANE_COUNT; name++)
        fill_lane(self, name);
}

static void abandon(struct store_call *call)
{
    store_call_cancel(call);
    store_call_finish(call, NULL, NULL);
}

void api_calls_free(struct api_store *self)
{
    for (int name = 0; name < LANE_COUNT; name++) {
        LIST_FOR_EACH (struct store_call, call, &self->lanes[name].waiting, link)
            abandon(call);
        LIST_FOR_EACH (struct sent_call, sent, &self->lanes[name].sent, link) {
            api_request_cancel(sent->request);
            abandon(take_call(sent));
        }
    }
}
