#include "control/xds/stream.h"

#include "base/log.h"
#include "base/random.h"
#include "control/xds/responses.h"
#include "net/loop.h"

enum {
    /* Proxies ask for addresses and then, at once, for policies, which must be answered first. */
    POLICY_REQUEST_WAIT_MS = 200,
    MAX_REJECTION_LEN = 2048,
};

static void request_free(Xds__DeltaRequest *request)
{
    if (request)
        xds__delta_request__free_unpacked(request, NULL);
}
DEFINE_AUTO(Xds__DeltaRequest *, request_free)

static void stream_free(struct xds_stream *stream, const char *reason)
{
    if (stream->node.name)
        log_info("xds", "%s disconnected: %s", stream->node.name, reason);
    list_remove(&stream->link);
    stream->shared->counters.open_streams--;
    quota_give_back(&stream->share);
    for (size_t type = 0; type < XDS_TYPE_COUNT; type++) {
        subscription_done(&stream->types[type].subscription);
        free(stream->types[type].rejection);
    }
    request_free(stream->waiting_request);
    timer_free(stream->policy_wait);
    timer_free(stream->stall_check);
    timer_free(stream->old_age);
    xds_node_done(&stream->node);
    free(stream->last_words);
    free(stream->namespace);
    free(stream->service_account);
    free(stream);
}

void xds_stream_finish(struct xds_stream *stream, enum grpc_code code, const char *message)
{
    grpc_call_finish(stream->call, code, message);
    stream_free(stream, message);
}

/* Until its backlog has gone, a stream counts against its quota and can be dropped for not reading. */
static void finish_when_drained(struct xds_stream *stream, enum grpc_code code, const char *message)
{
    if (grpc_call_queued_bytes(stream->call) == 0) {
        xds_stream_finish(stream, code, message);
        return;
    }
    stream->last_code = code;
    stream->last_words = xstrdup(message);
    grpc_call_set_paused(stream->call, true);
    timer_stop(stream->policy_wait);
    timer_stop(stream->old_age);
}

/* Ends the stream if there is an error, which it frees. */
static void refuse_if(struct xds_stream *stream, struct error *error)
{
    if (!error)
        return;
    log_warn("xds", "refused a request of %s/%s: %s", stream->namespace, stream->service_account, error->text);
    enum grpc_code code = error->code == EACCES  ? GRPC_PERMISSION_DENIED
                          : error->code == E2BIG ? GRPC_RESOURCE_EXHAUSTED
                                                 : GRPC_INVALID_ARGUMENT;
    finish_when_drained(stream, code, error->text);
    error_free(error);
}

static bool type_of(const struct xds_stream *stream, const Xds__DeltaRequest *request, enum xds_type *ret)
{
    for (size_t type = 0; type < XDS_TYPE_COUNT; type++) {
        if (text_equal(request->type_url, stream->shared->catalogs[type].type_url)) {
            *ret = (enum xds_type)type;
            return true;
        }
    }
    return false;
}

static struct error *add_answer(struct xds_stream *stream, const Xds__DeltaRequest *request, struct delta *deltas)
{
    enum xds_type type;
    if (!request || !type_of(stream, request, &type))
        return NULL;
    return subscription_request(&stream->types[type].subscription, request, stream->node.node_name, &deltas[type]);
}

/* Sends all that is owed: changes, the answer to a request that was waiting, and that to `request` if there is one. */
static struct error *answer(struct xds_stream *stream, const Xds__DeltaRequest *request)
{
    AUTO(request_free) Xds__DeltaRequest *waiting = TAKE_PTR(stream->waiting_request);
    if (waiting)
        timer_stop(stream->policy_wait);
    struct delta deltas[XDS_TYPE_COUNT] = {0};
    struct error *error = add_answer(stream, waiting, deltas);
    if (!error)
        error = add_answer(stream, request, deltas);
    if (!error)
        xds_send_deltas(stream, deltas);
    for (size_t type = 0; type < XDS_TYPE_COUNT; type++)
        delta_done(&deltas[type]);
    return error;
}

static bool is_behind(const struct xds_stream *stream)
{
    for (size_t type = 0; type < XDS_TYPE_COUNT; type++) {
        const struct subscription *subscription = &stream->types[type].subscription;
        if (subscription->is_open && !subscription_is_current(subscription))
            return true;
    }
    return false;
}

void xds_stream_push(struct xds_stream *stream)
{
    if (is_behind(stream) && !stream->waiting_request && !stream->last_words &&
        grpc_call_queued_bytes(stream->call) == 0)
        error_free(answer(stream, NULL)); /* Only a request can fail. */
}

static void note_acknowledgement(struct xds_stream *stream, enum xds_type type, const Xds__DeltaRequest *request)
{
    struct type_state *state = &stream->types[type];
    uint64_t nonce;
    if (!slice_parse_uint(slice_of_text(request->response_nonce), state->sent_nonce, &nonce) ||
        nonce <= state->answered_nonce)
        return;
    state->answered_nonce = nonce;
    free(TAKE_PTR(state->rejection));
    if (!request->error_detail)
        return;
    struct slice message = slice_of_text(request->error_detail->message);
    AUTO_BUFFER struct buffer rejection = {0};
    text_add_printable(&rejection, slice_take_at_most(&message, MAX_REJECTION_LEN));
    state->rejection = buffer_take_text(&rejection);
    stream->shared->counters.rejections++;
    log_warn("xds", "%s rejected part of %s: %s", stream->node.name, request->type_url, state->rejection);
}

static void on_old_age(void *context)
{
    finish_when_drained(context, GRPC_OK, "the stream has reached its greatest age");
}

bool xds_stream_is_limited(const struct xds_stream *stream)
{
    return stream->shared->extension && stream->node.name && !stream->node.is_lateen;
}

void xds_stream_warn_if_limited(const struct xds_stream *stream)
{
    if (xds_stream_is_limited(stream))
        log_warn("xds", "%s on node \"%s\" is not Lateen's proxy, and does not enforce %s", stream->node.name,
                 stream->node.node_name, stream->shared->extension);
}

static struct error *introduce(struct xds_stream *stream, const Xds__DeltaRequest *request)
{
    TRY(xds_node_read(request->node, stream->namespace, stream->service_account, &stream->node));
    log_info("xds", "%s connected from node \"%s\"", stream->node.name, stream->node.node_name);
    xds_stream_warn_if_limited(stream);
    grpc_call_set_timeout(stream->call, 0);
    /* Spread, so that proxies that connected together do not come back together. */
    int64_t age_ms = stream->shared->settings->max_stream_age_ms;
    if (age_ms > 0)
        timer_start(stream->old_age, age_ms - age_ms / 10 + (int64_t)random_below((uint64_t)age_ms / 5 + 1));
    return NULL;
}

static struct error *handle_request(struct xds_stream *stream, struct slice message)
{
    AUTO(request_free) Xds__DeltaRequest *request = xds__delta_request__unpack(NULL, message.len, message.data);
    if (!request)
        return error_new(EINVAL, "not a DeltaDiscoveryRequest");
    if (!stream->node.name)
        TRY(introduce(stream, request));
    enum xds_type type;
    if (!type_of(stream, request, &type)) {
        /* There is nothing of any other type, and a newer proxy may wait to hear so. */
        if (text_is_empty(request->response_nonce))
            xds_send_empty(stream, request->type_url);
        return NULL;
    }
    note_acknowledgement(stream, type, request);
    bool is_open = stream->types[type].subscription.is_open;
    if (is_open && request->n_subscribe == 0 && request->n_unsubscribe == 0)
        return NULL;
    if (!is_open && type == XDS_ADDRESSES && !stream->types[XDS_POLICIES].subscription.is_open &&
        !stream->waiting_request) {
        stream->waiting_request = TAKE_PTR(request);
        timer_start(stream->policy_wait, POLICY_REQUEST_WAIT_MS);
        return NULL;
    }
    return answer(stream, request);
}

static void on_message(void *context, struct slice message)
{
    refuse_if(context, handle_request(context, message));
}

static void on_policy_wait_over(void *context)
{
    refuse_if(context, answer(context, NULL));
}

static void on_drained(void *context)
{
    struct xds_stream *stream = context;
    if (stream->last_words) {
        xds_stream_finish(stream, stream->last_code, stream->last_words);
        return;
    }
    grpc_call_set_paused(stream->call, false);
    xds_stream_push(stream);
}

/* A proxy that reads nothing would make the catalog keep removals for ever. */
static void on_stall_check(void *context)
{
    struct xds_stream *stream = context;
    if (!xds_has_stalled(stream)) {
        xds_watch_for_stall(stream);
        return;
    }
    stream->shared->counters.stalled_streams++;
    grpc_call_cancel(stream->call);
    stream_free(stream, "it has stopped reading");
}

static void on_client_finished(void *context)
{
    struct xds_stream *stream = context;
    struct error *error = answer(stream, NULL);
    if (error)
        refuse_if(stream, error);
    else
        finish_when_drained(stream, GRPC_OK, "the proxy ended the stream");
}

static void on_end(void *context, const struct grpc_status *status)
{
    stream_free(context, status->message);
}

void xds_stream_start(struct xds_shared *shared, struct grpc_call *call, const struct token_owner *caller)
{
    static const struct grpc_handler handler = {on_message, on_drained, on_client_finished, on_end};
    struct xds_stream *stream = NEW(struct xds_stream);
    *stream = (struct xds_stream){
        .shared = shared,
        .call = call,
        .namespace = xstrdup(caller->namespace),
        .service_account = xstrdup(caller->service_account),
        .policy_wait = timer_new(shared->loop, on_policy_wait_over, stream),
        .stall_check = timer_new(shared->loop, on_stall_check, stream),
        .old_age = timer_new(shared->loop, on_old_age, stream),
    };
    bool is_tenants = !is_trusted_node_account(shared->settings, caller);
    for (size_t type = 0; type < XDS_TYPE_COUNT; type++)
        stream->types[type].subscription = (struct subscription){&shared->catalogs[type], .is_tenants = is_tenants};
    list_append(&shared->streams, &stream->link);
    shared->counters.open_streams++;
    grpc_call_attach(call, &handler, stream);
    struct error *error = quota_take(&shared->quota, caller, &stream->share);
    shared->counters.refused_streams += error != NULL;
    refuse_if(stream, error);
}
