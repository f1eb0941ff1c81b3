#include "control/gate.h"

#include "base/clock.h"
#include "base/log.h"

enum {
    MAX_TOKEN_BYTES = 16 * KIB,
    /* With the HTTP/2 window, this bounds the memory that strangers can hold. */
    MAX_PENDING_CHECKS = 1024,
    FIRST_MESSAGE_TIMEOUT_MS = SECONDS(15),
    /* Anyone who can reach the port can be refused, so the log takes only so many. */
    MAX_LOGGED_PER_SECOND = 10,
};

struct gate {
    struct store *store;
    const struct control_settings *settings;
    size_t pending_count;
    uint64_t refusals;
    int64_t log_second;
    unsigned logged_count;
};

struct check {
    struct gate *gate;
    struct grpc_call *call;
    struct slice token; /* Borrowed from the call. */
    size_t audience_index;
    struct store_call *review;
    gate_admit_fn *admit;
    void *context;
};

/* `answer` is for the caller, who is a stranger, and `cause` for the log. */
static void refuse(struct gate *gate, struct grpc_call *call, enum grpc_code code, const char *answer,
                   const char *cause)
{
    gate->refusals++;
    int64_t second = clock_monotonic_ms() / 1000;
    if (second != gate->log_second) {
        gate->log_second = second;
        gate->logged_count = 0;
    }
    if (gate->logged_count++ < MAX_LOGGED_PER_SECOND) {
        struct ip_port peer = http2_stream_peer(grpc_call_stream(call));
        log_warn("authn", "refused a call from %s: %s", ip_port_to_text(&peer).text, text_or(cause, answer));
    }
    grpc_call_finish(call, code, answer);
}

static void check_free(struct check *check)
{
    store_call_cancel(check->review);
    check->gate->pending_count--;
    free(check);
}

static void on_call_ended(void *context, const struct grpc_status *status UNUSED)
{
    check_free(context);
}

static void review_token(struct check *check);

static void on_reviewed(void *context, const struct error *error, const struct token_owner *owner)
{
    struct check *check = context;
    struct gate *gate = check->gate;
    check->review = NULL;
    if (!error) {
        grpc_call_set_paused(check->call, false);
        check->admit(check->context, check->call, owner);
    } else if (error->code != EACCES) {
        refuse(gate, check->call, GRPC_UNAVAILABLE, "the token cannot be checked now", error->text);
    } else if (++check->audience_index < gate->settings->token_audiences.len) {
        review_token(check);
        return;
    } else {
        refuse(gate, check->call, GRPC_UNAUTHENTICATED, "the token was refused", error->text);
    }
    check_free(check);
}

static void review_token(struct check *check)
{
    const char *audience = check->gate->settings->token_audiences.items[check->audience_index];
    check->review = store_review_token(check->gate->store, check->token, audience, on_reviewed, check);
}

void gate_check(struct gate *gate, struct grpc_call *call, gate_admit_fn *admit, void *context)
{
    static const struct grpc_handler handler = {.on_end = on_call_ended}; /* Paused, so no message comes. */
    const struct http2_stream *stream = grpc_call_stream(call);
    const char *cluster = http2_stream_header(stream, "clusterid");
    struct slice token = slice_of_text(http2_stream_header(stream, "authorization")), scheme;
    if (!slice_take_until(&token, ' ', &scheme) || !slice_is_ignoring_case(scheme, "Bearer") || token.len == 0) {
        refuse(gate, call, GRPC_UNAUTHENTICATED, "the call has no bearer token", NULL);
    } else if (token.len > MAX_TOKEN_BYTES) {
        refuse(gate, call, GRPC_UNAUTHENTICATED, "the token is too long", NULL);
    } else if (!text_is_empty(cluster) && !text_equal(cluster, gate->settings->mesh.cluster_id)) {
        refuse(gate, call, GRPC_UNAUTHENTICATED, "the clusterid header names a cluster that is not known here", NULL);
    } else if (gate->pending_count >= MAX_PENDING_CHECKS) {
        refuse(gate, call, GRPC_RESOURCE_EXHAUSTED, "too many calls are being authenticated", NULL);
    } else {
        struct check *check = NEW(struct check);
        *check = (struct check){.gate = gate, .call = call, .token = token, .admit = admit, .context = context};
        gate->pending_count++;
        grpc_call_attach(call, &handler, check);
        grpc_call_set_paused(call, true);
        grpc_call_set_timeout(call, FIRST_MESSAGE_TIMEOUT_MS);
        review_token(check);
    }
}

struct gate *gate_new(struct store *store, const struct control_settings *settings)
{
    struct gate *gate = NEW(struct gate);
    *gate = (struct gate){.store = store, .settings = settings};
    return gate;
}

void gate_free(struct gate *gate)
{
    free(gate);
}

uint64_t gate_refusals(const struct gate *gate)
{
    return gate->refusals;
}
