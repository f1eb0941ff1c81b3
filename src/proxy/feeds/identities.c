#include "proxy/feeds/identities.h"

#include "base/backoff.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/map.h"
#include "base/metrics.h"
#include "base/spiffe.h"
#include "net/loop.h"
#include "proxy/feeds/certificate.h"

#define CA_METHOD "/istio.v1.auth.IstioCertificateService/CreateCertificate"

enum {
    MAX_REQUESTS_IN_FLIGHT = 8,
    /* A CA may refuse a pod that it has not heard of yet, so connections wait through this many attempts. */
    ATTEMPTS_BEFORE_REFUSING = 3,
};

#define REQUEST_TIMEOUT_MS SECONDS(10)
#define MAX_ROOTS_SIZE (4 * MIB)
/* Timers do not notice a suspend or a step of the wall clock, so none is trusted for longer than this. */
#define LONGEST_SLEEP_MS SECONDS(1)
#define ROOTS_CHECK_INTERVAL_MS SECONDS(2)

struct identity {
    struct identities *owner;
    char *uri;
    struct list claims;

    struct certificate certificate;
    struct hbone_credentials *credentials; /* NULL unless `certificate` is valid. */
    bool refusing;                         /* The claims have been told that there are no credentials. */

    struct moment next_request;
    struct grpc_call *request;
    EVP_PKEY *request_key;
    struct backoff backoff;
    unsigned failures; /* Since the last success. */
    char *problem;     /* The latest of them, or NULL. */
};

struct identities {
    const struct channel_settings *ca;
    int64_t life_ms;
    bool are_own;
    struct http2_client *http2;
    struct map by_uri;
    size_t requests_in_flight;
    struct timer *review_timer;
    uint64_t roots_hash;
    struct moment next_roots_check;
    uint64_t issued;
    uint64_t failed;
};

static void review_soon(struct identities *identities)
{
    timer_start(identities->review_timer, 0);
}

static void tell_claims(struct identity *identity)
{
    LIST_FOR_EACH (struct identity_claim, claim, &identity->claims, link)
        claim->on_change(claim, identity->credentials, identity->problem);
}

static void set_problem(struct identity *identity, char *problem)
{
    free(identity->problem);
    identity->problem = problem;
}

static void note_failure(struct identity *identity, const struct error *error)
{
    identity->owner->failed++;
    identity->failures++;
    set_problem(identity, xstrdup(error->text));
    struct moment now = moment_now();
    int64_t delay_ms = backoff_next_ms(&identity->backoff);
    if (identity->credentials) { /* Attempts come closer together again as its end nears. */
        int64_t latest_ms = certificate_renewal_delay_ms(identity->certificate.expires_ms - now.wall_ms);
        delay_ms = delay_ms < latest_ms ? delay_ms : latest_ms;
    }
    identity->next_request = moment_after(now, delay_ms);
    log_warn("certificates", "get a certificate for %s: %s; trying again in %lld ms", identity->uri, error->text,
             (long long)delay_ms);
    if (!identity->credentials && (identity->refusing || identity->failures >= ATTEMPTS_BEFORE_REFUSING)) {
        identity->refusing = true;
        tell_claims(identity);
    }
}

static struct error *accept_response(struct identity *identity, struct slice response)
{
    AUTO_CERTIFICATE struct certificate fresh = {0};
    struct hbone_credentials *credentials;
    TRY(certificate_read_response(response, identity->uri, identity->request_key, &fresh));
    MAP_FOR_EACH (struct identity, other, &identity->owner->by_uri) {
        if (other->credentials) {
            certificate_share_authorities(&fresh, &other->certificate);
            break;
        }
    }
    TRY(hbone_credentials_new(identity->request_key, fresh.leaf, fresh.intermediates, fresh.trust, &credentials));

    struct certificate previous = identity->certificate;
    identity->certificate = fresh;
    fresh = previous;
    hbone_credentials_unref(identity->credentials);
    identity->credentials = credentials;
    identity->refusing = false;
    identity->failures = 0;
    set_problem(identity, NULL);
    backoff_reset(&identity->backoff);
    struct moment now = moment_now();
    int64_t expires_ms = identity->certificate.expires_ms;
    identity->next_request = moment_after(now, certificate_renewal_delay_ms(expires_ms - now.wall_ms));
    identity->owner->issued++;
    log_info("certificates", "%s has a certificate until %s", identity->uri, time_to_text(expires_ms).text);
    tell_claims(identity);
    return NULL;
}

static void forget_request(struct identity *identity)
{
    identity->request = NULL;
    EVP_PKEY_free(TAKE_PTR(identity->request_key));
    identity->owner->requests_in_flight--;
    review_soon(identity->owner);
}

static void cancel_request(struct identity *identity)
{
    if (!identity->request)
        return;
    grpc_call_cancel(identity->request);
    forget_request(identity);
}

static void on_reply(void *context, const struct grpc_status *status, struct slice reply)
{
    struct identity *identity = context;
    AUTO_ERROR struct error *error = status->code == GRPC_OK
                                         ? error_wrap(accept_response(identity, reply), "the CA's answer")
                                         : error_new(EIO, "%s: %.1024s", grpc_code_name(status->code), status->message);
    if (error)
        note_failure(identity, error);
    if (status->code == GRPC_DEADLINE_EXCEEDED) /* Another replica may do better. */
        http2_client_retire_connection(identity->owner->http2);
    forget_request(identity);
}

static struct error *start_request(struct identity *identity)
{
    struct identities *identities = identity->owner;
    AUTO_CALL_METADATA struct call_metadata metadata = {0};
    AUTO_BUFFER struct buffer message = {0};
    if (!spiffe_parse(slice_of_text(identity->uri), &(struct spiffe_id){0}))
        return error_new(EINVAL, "that is not a SPIFFE identity");
    TRY(call_metadata_read(identities->ca, &metadata));
    TRY(certificate_request(identity->uri, identities->are_own, identities->life_ms, &message, &identity->request_key));
    struct grpc_request request = {
        .method = CA_METHOD,
        .metadata = call_metadata_headers(&metadata),
        .timeout_ms = REQUEST_TIMEOUT_MS,
    };
    identity->request = grpc_call_unary(identities->http2, &request, buffer_slice(&message), on_reply, identity);
    identities->requests_in_flight++;
    return NULL;
}

/* Pods that have no certificate go before renewals; then whichever has waited longest. */
static bool is_more_urgent(const struct identity *a, const struct identity *b)
{
    if (!a->credentials != !b->credentials)
        return !a->credentials;
    return a->next_request.monotonic_ms < b->next_request.monotonic_ms;
}

static struct identity *most_urgent(const struct identities *identities, struct moment now)
{
    struct identity *best = NULL;
    MAP_FOR_EACH (struct identity, identity, &identities->by_uri) {
        if (!identity->request && moment_remaining_ms(identity->next_request, now) == 0 &&
            (!best || is_more_urgent(identity, best)))
            best = identity;
    }
    return best;
}

static void expire(struct identity *identity, struct moment now)
{
    set_problem(identity,
                xasprintf("the certificate expired at %s%s%s", time_to_text(identity->certificate.expires_ms).text,
                          identity->problem ? ": " : "", text_or(identity->problem, "")));
    log_error("certificates", "%s: %s", identity->uri, identity->problem);
    hbone_credentials_unref(TAKE_PTR(identity->credentials));
    certificate_done(&identity->certificate);
    backoff_reset(&identity->backoff);
    identity->next_request = now;
    identity->refusing = true;
    tell_claims(identity);
}

/* Workloads learn the mesh's roots only with a certificate, so a change of the roots is a reason to renew. */
static void check_roots(struct identities *identities, struct moment now)
{
    const char *path = identities->ca->server.roots_file;
    if (!path || moment_remaining_ms(identities->next_roots_check, now) > 0)
        return;
    identities->next_roots_check = moment_after(now, ROOTS_CHECK_INTERVAL_MS);
    AUTO_BUFFER struct buffer roots = {0};
    if (log_failure(LOG_LEVEL_DEBUG, "certificates", file_read(path, MAX_ROOTS_SIZE, &roots)))
        return;
    uint64_t previous = identities->roots_hash;
    identities->roots_hash = hash_stable(buffer_slice(&roots));
    if (previous == 0 || previous == identities->roots_hash)
        return;
    log_info("certificates", "%s has changed; renewing every certificate", path);
    http2_client_retire_connection(identities->http2);
    MAP_FOR_EACH (struct identity, identity, &identities->by_uri) {
        cancel_request(identity);
        identity->next_request = now;
    }
}

/* Everything that depends on time happens here. */
static void review(void *context)
{
    struct identities *identities = context;
    struct moment now = moment_now();
    check_roots(identities, now);
    MAP_FOR_EACH (struct identity, identity, &identities->by_uri) {
        if (identity->credentials && now.wall_ms >= identity->certificate.expires_ms)
            expire(identity, now);
        /* The clock was set back. If only this node's was, the request fails, and peers still take the old one. */
        if (identity->credentials && identity->failures == 0 &&
            now.wall_ms < x509_not_before_ms(identity->certificate.leaf))
            identity->next_request = now;
    }
    while (identities->requests_in_flight < MAX_REQUESTS_IN_FLIGHT) {
        struct identity *identity = most_urgent(identities, now);
        if (!identity)
            break;
        AUTO_ERROR struct error *error = start_request(identity);
        if (error)
            note_failure(identity, error);
    }
    /* Requests are hours apart, and an idle connection would cost the CA memory and pings. */
    if (identities->requests_in_flight == 0)
        http2_client_retire_connection(identities->http2);

    int64_t sleep_ms = LONGEST_SLEEP_MS;
    MAP_FOR_EACH (struct identity, identity, &identities->by_uri) {
        int64_t remaining_ms = moment_remaining_ms(identity->next_request, now);
        if (remaining_ms > 0 && remaining_ms < sleep_ms)
            sleep_ms = remaining_ms;
    }
    timer_start(identities->review_timer, sleep_ms);
}

struct identities *identities_new(struct event_base *loop, const struct channel_settings *ca, int64_t life_ms,
                                  bool are_own)
{
    struct identities *identities = NEW(struct identities);
    identities->ca = ca;
    identities->life_ms = life_ms;
    identities->are_own = are_own;
    identities->http2 = http2_client_new(loop, &ca->server);
    identities->review_timer = timer_new(loop, review, identities);
    return identities;
}

void identities_free(struct identities *identities)
{
    if (!identities)
        return;
    http2_client_free(identities->http2);
    timer_free(identities->review_timer);
    map_done(&identities->by_uri);
    free(identities);
}

void identities_claim(struct identities *identities, const char *uri, struct identity_claim *claim)
{
    if (claim->identity && text_equal(claim->identity->uri, uri))
        return;
    identity_claim_release(claim);
    struct identity *identity = map_get_text(&identities->by_uri, uri);
    if (!identity) {
        identity = NEW(struct identity);
        identity->owner = identities;
        identity->uri = xstrdup(uri);
        identity->next_request = moment_now();
        identity->backoff = (struct backoff){.first_ms = 250, .longest_ms = SECONDS(150)};
        list_init(&identity->claims);
        map_put_text(&identities->by_uri, identity->uri, identity);
        review_soon(identities);
    }
    claim->identity = identity;
    list_append(&identity->claims, &claim->link);
    if (identity->credentials || identity->refusing)
        claim->on_change(claim, identity->credentials, identity->problem);
}

void identity_claim_release(struct identity_claim *claim)
{
    struct identity *identity = TAKE_PTR(claim->identity);
    if (!identity)
        return;
    list_remove(&claim->link);
    if (!list_is_empty(&identity->claims))
        return;
    cancel_request(identity);
    map_remove_text(&identity->owner->by_uri, identity->uri);
    hbone_credentials_unref(identity->credentials);
    certificate_done(&identity->certificate);
    free(identity->problem);
    free(identity->uri);
    free(identity);
}

void identities_retry_now(struct identities *identities)
{
    MAP_FOR_EACH (struct identity, identity, &identities->by_uri) {
        if (identity->failures > 0) {
            backoff_reset(&identity->backoff);
            identity->next_request = moment_now();
        }
    }
    review_soon(identities);
}

static json_t *identity_to_json(const struct identity *identity)
{
    AUTO_BUFFER struct buffer state = {0};
    if (identity->credentials || !identity->problem) {
        buffer_add_text(&state, identity->credentials ? "Available" : "Initializing");
    } else {
        buffer_add_text(&state, "Unavailable: ");
        text_add_printable(&state, slice_of_text(identity->problem));
    }
    json_t *object = json_pack("{ss ss}", "identity", identity->uri, "state", buffer_text(&state));
    certificate_add_to_json(&identity->certificate, object);
    return object;
}

static int compare_identities(const void *a, const void *b)
{
    return strcmp((*(const struct identity *const *)a)->uri, (*(const struct identity *const *)b)->uri);
}

json_t *identities_to_json(const struct identities *identities)
{
    AUTO_VECTOR VECTOR(const struct identity *) sorted = {0};
    MAP_FOR_EACH (struct identity, identity, &identities->by_uri)
        VECTOR_PUSH(&sorted, identity);
    VECTOR_SORT(&sorted, compare_identities);
    json_t *array = must_allocate(json_array());
    VECTOR_FOR_EACH (identity, &sorted)
        json_array_append_new(array, identity_to_json(*identity));
    return array;
}

void identities_write_metrics(const struct identities *identities, struct buffer *out)
{
    static const struct metric requests = {"lateen_certificate_requests", METRIC_COUNTER,
                                           "Attempts to get a certificate from the CA."};
    static const struct metric missing = {"lateen_certificates_missing", METRIC_GAUGE,
                                          "Identities on this node that have no valid certificate."};
    static const struct metric expiry = {"lateen_certificate_expiry_timestamp_seconds", METRIC_GAUGE,
                                         "When an identity's certificate expires."};
    metrics_write_header(out, &requests);
    metrics_write_sample(out, &requests, SLICE_LITERAL("result=\"success\""), identities->issued);
    metrics_write_sample(out, &requests, SLICE_LITERAL("result=\"failure\""), identities->failed);
    size_t missing_count = 0;
    metrics_write_header(out, &expiry);
    MAP_FOR_EACH (struct identity, identity, &identities->by_uri) {
        if (!identity->credentials) {
            missing_count++;
            continue;
        }
        AUTO_BUFFER struct buffer labels = {0};
        metrics_add_label(&labels, "identity", identity->uri);
        metrics_write_sample(out, &expiry, buffer_slice(&labels), (uint64_t)identity->certificate.expires_ms / 1000);
    }
    metrics_write_single(out, &missing, missing_count);
}
