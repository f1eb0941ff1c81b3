#include "control/gate.h"

#include "base/clock.h"
#include "base/list.h"
#include "base/log.h"
#include "base/map.h"
#include "base/spiffe.h"
#include "net/tls/context.h"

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
    struct list checks; /* Oldest first. */
    size_t pending_count;
    struct map senders; /* By address. */
    uint64_t refusals;
    int64_t log_second;
    unsigned logged_count;
};

struct sender {
    struct ip_addr ip;
    size_t pending_count;
};

struct check {
    struct list link;
    struct gate *gate;
    struct sender *sender;
    struct grpc_call *call; /* Either this and the next are set, or the two after. */
    gate_admit_fn *admit;
    struct http_request *request;
    gate_serve_fn *serve;
    void *context;
    struct slice token; /* Borrowed from the call or the request. */
    size_t audience_index;
    struct store_call *review;
};

static struct ip_port peer_of(const struct check *check)
{
    return check->call ? http2_stream_peer(grpc_call_stream(check->call)) : http_request_peer(check->request);
}

static struct check *check_new(struct check draft)
{
    struct check *check = xmemdup(&draft, sizeof(draft));
    struct gate *gate = check->gate;
    struct ip_addr ip = peer_of(check).ip;
    check->sender = map_get(&gate->senders, ip_addr_slice(&ip));
    if (!check->sender) {
        check->sender = xmemdup(&(struct sender){.ip = ip}, sizeof(struct sender));
        map_put(&gate->senders, ip_addr_slice(&check->sender->ip), check->sender);
    }
    check->sender->pending_count++;
    list_append(&gate->checks, &check->link);
    gate->pending_count++;
    return check;
}

static void check_free(struct check *check)
{
    store_call_cancel(check->review);
    list_remove(&check->link);
    check->gate->pending_count--;
    if (--check->sender->pending_count == 0)
        free(map_remove(&check->gate->senders, ip_addr_slice(&check->sender->ip)));
    free(check);
}

/* `answer` is for the caller, who is a stranger, and `cause` for the log. Frees the check. */
static void refuse(struct check *check, enum grpc_code code, const char *answer, const char *cause)
{
    struct gate *gate = check->gate;
    gate->refusals++;
    int64_t second = clock_monotonic_ms() / 1000;
    if (second != gate->log_second) {
        gate->log_second = second;
        gate->logged_count = 0;
    }
    if (gate->logged_count++ < MAX_LOGGED_PER_SECOND) {
        struct ip_port peer = peer_of(check);
        log_warn("authn", "refused a call from %s: %s", ip_port_to_text(&peer).text, text_or(cause, answer));
    }
    if (check->call)
        grpc_call_finish(check->call, code, answer);
    else
        http_reply_text(check->request, code == GRPC_UNAUTHENTICATED ? 401 : 503, "%s\n", answer);
    check_free(check);
}

static void on_call_ended(void *context, const struct grpc_status *status UNUSED)
{
    check_free(context);
}

static void hand_on(struct check *check, const struct token_owner *owner)
{
    if (check->call) {
        grpc_call_set_paused(check->call, false);
        check->admit(check->context, check->call, owner);
    } else {
        check->serve(check->context, check->request, owner);
    }
    check_free(check);
}

static void review_token(struct check *check);

static void on_reviewed(void *context, const struct error *error, const struct token_owner *owner)
{
    struct check *check = context;
    check->review = NULL;
    if (!error)
        hand_on(check, owner);
    else if (error->code != EACCES)
        refuse(check, GRPC_UNAVAILABLE, "the token cannot be checked now", error->text);
    else if (++check->audience_index < check->gate->settings->token_audiences.len)
        review_token(check);
    else
        refuse(check, GRPC_UNAUTHENTICATED, "the token was refused", error->text);
}

static void review_token(struct check *check)
{
    const char *audience = check->gate->settings->token_audiences.items[check->audience_index];
    check->review = store_review_token(check->gate->store, check->token, audience, on_reviewed, check);
}

/* Whoever fills the queue is the one to lose, and not the proxy that comes last. */
static void join_queue(struct check *newest)
{
    struct check *loser = NULL;
    if (newest->gate->pending_count > MAX_PENDING_CHECKS) {
        LIST_FOR_EACH (struct check, check, &newest->gate->checks, link) {
            if (!loser || check->sender->pending_count >= loser->sender->pending_count)
                loser = check;
        }
    }
    if (loser != newest)
        review_token(newest);
    if (loser)
        refuse(loser, GRPC_RESOURCE_EXHAUSTED, "too many calls are being authenticated", NULL);
}

static void check_headers(struct check *check, const char *authorization, const char *cluster)
{
    struct slice scheme;
    check->token = slice_of_text(authorization);
    if (!slice_take_until(&check->token, ' ', &scheme) || !slice_is_ignoring_case(scheme, "Bearer") ||
        check->token.len == 0)
        refuse(check, GRPC_UNAUTHENTICATED, "the call has no bearer token", NULL);
    else if (check->token.len > MAX_TOKEN_BYTES)
        refuse(check, GRPC_UNAUTHENTICATED, "the token is too long", NULL);
    else if (!text_is_empty(cluster) && !text_equal(cluster, check->gate->settings->mesh.cluster_id))
        refuse(check, GRPC_UNAUTHENTICATED, "the clusterid header names a cluster that is not known here", NULL);
    else
        join_queue(check);
}

static struct check *hold_call(struct gate *gate, struct grpc_call *call, gate_admit_fn *admit, void *context)
{
    static const struct grpc_handler handler = {.on_end = on_call_ended}; /* Paused, so no message comes. */
    struct check *check = check_new((struct check){.gate = gate, .call = call, .admit = admit, .context = context});
    grpc_call_attach(call, &handler, check);
    grpc_call_set_paused(call, true);
    grpc_call_set_timeout(call, FIRST_MESSAGE_TIMEOUT_MS);
    return check;
}

void gate_check(struct gate *gate, struct grpc_call *call, gate_admit_fn *admit, void *context)
{
    const struct http2_stream *stream = grpc_call_stream(call);
    check_headers(hold_call(gate, call, admit, context), http2_stream_header(stream, "authorization"),
                  http2_stream_header(stream, "clusterid"));
}

void gate_check_token_or_certificate(struct gate *gate, struct grpc_call *call, x509_list *roots,
                                     const char *trust_domain, gate_admit_fn *admit, void *context)
{
    const SSL *tls = http2_stream_tls(grpc_call_stream(call));
    X509 *leaf = tls ? SSL_get0_peer_certificate(tls) : NULL;
    if (!leaf || http2_stream_header(grpc_call_stream(call), "authorization")) {
        gate_check(gate, call, admit, context);
        return;
    }
    struct check *check = hold_call(gate, call, admit, context);
    AUTO_ERROR struct error *error = x509_verify(leaf, SSL_get_peer_cert_chain(tls), roots);
    AUTO_FREE char *uri = x509_identity(leaf);
    struct spiffe_id id;
    if (error || !spiffe_parse(slice_of_text(uri), &id) || !slice_is(id.trust_domain, trust_domain)) {
        refuse(check, GRPC_UNAUTHENTICATED, "the certificate was refused",
               error ? error->text : "its certificate has no identity in the trust domain");
        return;
    }
    AUTO_FREE char *namespace = slice_dup(id.namespace), *account = slice_dup(id.service_account);
    hand_on(check, &(struct token_owner){namespace, account, "", ""});
}

void gate_check_request(struct gate *gate, struct http_request *request, gate_serve_fn *serve, void *context)
{
    struct check *check =
        check_new((struct check){.gate = gate, .request = request, .serve = serve, .context = context});
    check_headers(check, http_request_header(request, "Authorization"), NULL);
}

struct gate *gate_new(struct store *store, const struct control_settings *settings)
{
    struct gate *gate = NEW(struct gate);
    *gate = (struct gate){.store = store, .settings = settings};
    list_init(&gate->checks);
    return gate;
}

void gate_free(struct gate *gate)
{
    if (!gate)
        return;
    LIST_FOR_EACH (struct check, check, &gate->checks, link)
        refuse(check, GRPC_UNAVAILABLE, "the control plane is shutting down", NULL);
    map_done(&gate->senders);
    free(gate);
}

uint64_t gate_refusals(const struct gate *gate)
{
    return gate->refusals;
}
