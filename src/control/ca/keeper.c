#include "control/ca/keeper.h"

#include "base/clock.h"
#include "base/log.h"
#include "control/kept_object.h"
#include "net/loop.h"

#define OWN_SECRET_NAME "istio-ca-secret"
#define OWN_SECRET_TYPE "istio.io/ca-root"
#define PLUGGED_SECRET_NAME "cacerts"
/* istiod can keep its self-signed root in the user's Secret, and then adds this key. */
#define GENERATED_MARKER "istio-generated"

enum {
    /* Dates are checked against the wall clock this often, since it can jump while a timer runs. */
    LONGEST_CHECK_INTERVAL_MS = SECONDS(1),
    SHORTEST_CHECK_INTERVAL_MS = 250,
    RECONSIDER_INTERVAL_MS = SECONDS(10),
};

struct keeper {
    const struct control_settings *settings;
    struct keeper_events events;
    char *trust_domain;
    struct object_ref own_ref, plugged_ref, published_ref;
    struct kept_object *own, *plugged, *published;
    struct authority *authority; /* Only ever what the store has held, so that all replicas agree. */
    bool is_plugged, is_renewable;
    struct error *refusal;
    int64_t serving_start_ms, serving_renewal_ms; /* Wall clock. */
    int64_t reconsider_ms;                        /* Monotonic. */
    struct timer *check;
};

static struct error *renew_serving_certificate(struct keeper *keeper, int64_t now_ms)
{
    AUTO(EVP_PKEY_free) EVP_PKEY *key = NULL;
    AUTO(X509_free) X509 *leaf = NULL;
    AUTO(SSL_CTX_free) SSL_CTX *tls = NULL;
    TRY(x509_key_generate(&key));
    TRY(authority_issue(keeper->authority, (struct x509_profile){.hosts = &keeper->settings->serving_hosts}, key,
                        now_ms, keeper->settings->serving_certificate_ms, &leaf));
    TRY(tls_server_context_new(key, leaf, keeper->authority->chain, &tls));
    keeper->serving_start_ms = x509_not_before_ms(leaf);
    keeper->serving_renewal_ms = now_ms + (x509_not_after_ms(leaf) - now_ms) / 2;
    keeper->events.on_serving_context(keeper->events.context, tls);
    return NULL;
}

static void on_check(void *context)
{
    struct keeper *keeper = context;
    int64_t now_ms = clock_wall_ms(), wait_ms = LONGEST_CHECK_INTERVAL_MS;
    /* Time alone can end a refusal: the new certificate may have come from a clock that is ahead of ours. */
    if (clock_monotonic_ms() >= keeper->reconsider_ms &&
        (keeper->refusal || (keeper->is_renewable && authority_needs_renewal(keeper->authority, now_ms)))) {
        keeper->reconsider_ms = clock_monotonic_ms() + RECONSIDER_INTERVAL_MS;
        kept_object_reconsider(keeper->plugged);
    }
    bool is_due = now_ms >= keeper->serving_renewal_ms || now_ms < keeper->serving_start_ms;
    struct error *error = is_due ? renew_serving_certificate(keeper, now_ms) : NULL;
    if (!log_failure(LOG_LEVEL_ERROR, "ca", error_wrap(error, "issue the serving certificate")) &&
        keeper->serving_renewal_ms - now_ms < wait_ms)
        wait_ms = keeper->serving_renewal_ms - now_ms;
    timer_start(keeper->check, wait_ms > SHORTEST_CHECK_INTERVAL_MS ? wait_ms : SHORTEST_CHECK_INTERVAL_MS);
}

static void adopt(struct keeper *keeper, struct authority *authority, const char *secret)
{
    if (keeper->authority && authority_equal(authority, keeper->authority)) {
        authority_free(authority);
        return;
    }
    log_info("ca", "signing with the certificate in Secret %s, which lasts until %s; roots: %d", secret,
             time_to_text(x509_not_after_ms(authority->signer)).text, sk_X509_num(authority->roots));
    authority_free(keeper->authority);
    keeper->authority = authority;
    keeper->serving_renewal_ms = 0;
    timer_start(keeper->check, 0);
}

static struct error *secret_with(const json_t *secret, const struct authority *authority, json_t **ret)
{
    AUTO_JSON json_t *wanted = json_deep_copy(secret);
    TRY(authority_write(authority, json_ensure_object(wanted, "data")));
    *ret = TAKE_PTR(wanted);
    return NULL;
}

/* Gives what to store in place of `secret`, or leaves *ret NULL if that is good as it is. */
static struct error *follow_secret(struct keeper *keeper, const json_t *secret, json_t **ret)
{
    bool is_plugged = text_equal(object_name(secret), PLUGGED_SECRET_NAME);
    bool is_renewable = !is_plugged || JSON_AT(secret, "data", GENERATED_MARKER);
    int64_t now_ms = clock_wall_ms();
    AUTO(authority_free) struct authority *stored = NULL;
    AUTO(authority_free) struct authority *renewed = NULL;
    TRY(authority_read(JSON_AT(secret, "data"), &stored));
    if (is_renewable && authority_needs_renewal(stored, now_ms))
        TRY(authority_renew(stored, now_ms, &renewed));
    /* A root that is only old serves on, in case its renewal cannot be stored. */
    bool awaits_renewal = renewed && now_ms >= x509_not_after_ms(stored->signer);
    TRY(authority_check_successor(keeper->authority, awaits_renewal ? renewed : stored, now_ms));
    if (!awaits_renewal) {
        adopt(keeper, TAKE_PTR(stored), object_name(secret));
        keeper->is_plugged = is_plugged;
        keeper->is_renewable = is_renewable;
    }
    return renewed ? secret_with(secret, renewed, ret) : NULL;
}

static struct error *create_secret(struct keeper *keeper, json_t **ret)
{
    AUTO(authority_free) struct authority *fresh = NULL;
    if (!keeper->authority)
        TRY(authority_generate(keeper->trust_domain, clock_wall_ms(), &fresh));
    else /* Otherwise the next replica to start would make a new root, and split the mesh in two. */
        log_warn("ca", "%s was deleted, and is being put back", object_ref_to_text(keeper->own_ref).text);
    AUTO_JSON json_t *empty = object_new(keeper->own_ref);
    json_object_set_new(empty, "type", json_string(OWN_SECRET_TYPE));
    return secret_with(empty, fresh ? fresh : keeper->authority, ret);
}

/* Takes `error`, which may be NULL. */
static void note_refusal(struct keeper *keeper, struct error *error)
{
    if (error && !(keeper->refusal && text_equal(error->text, keeper->refusal->text)))
        log_error("ca", "%s: %s", keeper->authority ? "keeping the last good CA" : "waiting for the CA", error->text);
    error_free(keeper->refusal);
    keeper->refusal = error;
}

/* Takes `error`, which may be NULL. */
static void note_outcome(struct keeper *keeper, struct object_ref secret, struct error *error)
{
    error = error_wrap(error, "%s", object_ref_to_text(secret).text);
    if (error && !keeper->authority)
        keeper->events.on_unusable(keeper->events.context, error);
    else
        note_refusal(keeper, error);
}

static json_t *reconsider_plugged(void *context, const json_t *current)
{
    struct keeper *keeper = context;
    json_t *wanted = NULL;
    if (current)
        note_outcome(keeper, keeper->plugged_ref, follow_secret(keeper, current, &wanted));
    else
        kept_object_reconsider(keeper->own);
    return wanted;
}

/* A replica that starts while the mesh's Secret is missing must not bring in another root, whether new or left over:
 * no proxy would trust it, and as the leader it would publish it. `own` may be NULL. */
static struct error *check_published_roots(const struct keeper *keeper, const json_t *own)
{
    AUTO(x509_list_free) x509_list *roots = NULL;
    AUTO(authority_free) struct authority *stored = NULL;
    const char *pem = JSON_TEXT(kept_object_current(keeper->published), "data", AUTHORITY_ROOTS_KEY);
    AUTO_ERROR struct error *unreadable = x509_list_parse(slice_of_text(pem), &roots);
    if (!unreadable && own)
        unreadable = authority_read(JSON_AT(own, "data"), &stored); /* follow_secret reports it. */
    if (unreadable || (stored && authority_shares_root_key(stored, roots)))
        return NULL;
    return error_new(ENOENT,
                     "no Secret has the CA whose roots are in %s; restore " PLUGGED_SECRET_NAME " or " OWN_SECRET_NAME
                     ", or delete that ConfigMap to change the root",
                     object_ref_to_text(keeper->published_ref).text);
}

static json_t *reconsider_own(void *context, const json_t *current)
{
    struct keeper *keeper = context;
    json_t *wanted = NULL;
    if (!kept_object_is_known(keeper->plugged) || kept_object_current(keeper->plugged))
        return NULL;
    if (!keeper->authority) {
        if (!kept_object_is_known(keeper->published))
            return NULL;
        note_refusal(keeper, check_published_roots(keeper, current));
        if (keeper->refusal)
            return NULL;
    }
    if (current)
        note_outcome(keeper, keeper->own_ref, follow_secret(keeper, current, &wanted));
    else if (keeper->is_plugged) /* It is the user's to put back, and its key is not ours to copy. */
        note_outcome(keeper, keeper->plugged_ref, error_new(ENOENT, "it was deleted"));
    else
        note_outcome(keeper, keeper->own_ref, create_secret(keeper, &wanted));
    return wanted;
}

static json_t *reconsider_published(void *context, const json_t *current UNUSED)
{
    struct keeper *keeper = context;
    if (!keeper->authority)
        kept_object_reconsider(keeper->own);
    return NULL;
}

struct keeper *keeper_new(struct event_base *loop, struct store *store, const struct control_settings *settings,
                          const char *trust_domain, const struct keeper_events *events)
{
    struct keeper *keeper = NEW(struct keeper);
    *keeper = (struct keeper){
        .settings = settings,
        .events = *events,
        .trust_domain = xstrdup(trust_domain),
        .own_ref = {KIND_SECRET, settings->mesh.system_namespace, OWN_SECRET_NAME},
        .plugged_ref = {KIND_SECRET, settings->mesh.system_namespace, PLUGGED_SECRET_NAME},
        .published_ref = {KIND_CONFIG_MAP, settings->mesh.system_namespace, settings->root_config_map},
        .check = timer_new(loop, on_check, keeper),
    };
    keeper->plugged = kept_object_new(loop, store, keeper->plugged_ref, reconsider_plugged, keeper);
    keeper->own = kept_object_new(loop, store, keeper->own_ref, reconsider_own, keeper);
    keeper->published = kept_object_new(loop, store, keeper->published_ref, reconsider_published, keeper);
    return keeper;
}

void keeper_free(struct keeper *keeper)
{
    if (!keeper)
        return;
    kept_object_free(keeper->published);
    kept_object_free(keeper->own);
    kept_object_free(keeper->plugged);
    timer_free(keeper->check);
    authority_free(keeper->authority);
    error_free(keeper->refusal);
    free(keeper->trust_domain);
    free(keeper);
}

const struct authority *keeper_authority(const struct keeper *keeper)
{
    return keeper ? keeper->authority : NULL;
}

bool keeper_is_refusing(const struct keeper *keeper)
{
    return keeper && keeper->refusal;
}
