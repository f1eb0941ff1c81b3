#include "control/ca/keeper.h"

#include "base/clock.h"
#include "base/log.h"
#include "control/ca/kept_object.h"
#include "net/loop.h"

enum {
    /* Dates are checked against the wall clock this often, since it can jump while a timer runs. */
    LONGEST_CHECK_INTERVAL_MS = MINUTES(1),
    SHORTEST_CHECK_INTERVAL_MS = 250,
};

struct keeper {
    const struct control_settings *settings;
    struct keeper_events events;
    struct object_ref secret_ref, config_map_ref;
    struct kept_object *secret, *config_map;
    struct authority *authority; /* Only ever what the store has held, so that all replicas agree. */
    bool is_published;
    int64_t serving_renewal_ms; /* Wall clock. */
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
    keeper->serving_renewal_ms = now_ms + (x509_not_after_ms(leaf) - now_ms) / 2;
    keeper->events.on_serving_context(keeper->events.context, tls);
    return NULL;
}

static void on_check(void *context)
{
    struct keeper *keeper = context;
    int64_t now_ms = clock_wall_ms(), wait_ms = LONGEST_CHECK_INTERVAL_MS;
    if (authority_needs_renewal(keeper->authority, now_ms))
        kept_object_reconsider(keeper->secret);
    struct error *error = now_ms >= keeper->serving_renewal_ms ? renew_serving_certificate(keeper, now_ms) : NULL;
    if (!log_failure(LOG_LEVEL_ERROR, "ca", error_wrap(error, "issue the serving certificate")) &&
        keeper->serving_renewal_ms - now_ms < wait_ms)
        wait_ms = keeper->serving_renewal_ms - now_ms;
    timer_start(keeper->check, wait_ms > SHORTEST_CHECK_INTERVAL_MS ? wait_ms : SHORTEST_CHECK_INTERVAL_MS);
}

static json_t *reconsider_config_map(void *context, const json_t *current)
{
    struct keeper *keeper = context;
    if (!keeper->authority)
        return NULL;
    if (text_equal(JSON_TEXT(current, "data", AUTHORITY_ROOTS_KEY), keeper->authority->roots_pem)) {
        if (!keeper->is_published)
            timer_start(keeper->check, 0);
        keeper->is_published = true;
        return NULL;
    }
    json_t *wanted = current ? json_deep_copy(current) : object_new(keeper->config_map_ref);
    json_t *labels = json_ensure_object(json_ensure_object(wanted, "metadata"), "labels");
    json_object_set_new(labels, "istio.io/config", json_string("true"));
    json_object_set_new(json_ensure_object(wanted, "data"), AUTHORITY_ROOTS_KEY,
                        json_string(keeper->authority->roots_pem));
    return wanted;
}

static void adopt(struct keeper *keeper, struct authority *authority)
{
    bool is_new = !keeper->authority || X509_cmp(authority->signer, keeper->authority->signer) != 0;
    if (is_new)
        log_info("ca", "signing with a certificate that lasts until %s",
                 time_to_text(x509_not_after_ms(authority->signer)).text);
    authority_free(keeper->authority);
    keeper->authority = authority;
    keeper->serving_renewal_ms = 0;
    if (keeper->is_published)
        timer_start(keeper->check, 0);
    kept_object_reconsider(keeper->config_map);
}

/* Gives the authority to store in place of `current`, or leaves *ret NULL if that is good as it is. */
static struct error *follow_secret(struct keeper *keeper, const json_t *current, struct authority **ret)
{
    AUTO(authority_free) struct authority *stored = NULL;
    TRY(authority_read(JSON_AT(current, "data"), &stored));
    int64_t now_ms = clock_wall_ms();
    if (authority_needs_renewal(stored, now_ms))
        TRY(authority_renew(stored, now_ms, ret));
    /* A root that is only old serves on, in case its renewal cannot be stored. */
    if (!*ret || now_ms < x509_not_after_ms(stored->signer))
        adopt(keeper, TAKE_PTR(stored));
    return NULL;
}

static struct error *plan_secret(struct keeper *keeper, const json_t *current, json_t **ret)
{
    AUTO(authority_free) struct authority *fresh = NULL;
    if (current)
        TRY(follow_secret(keeper, current, &fresh));
    else if (!keeper->authority)
        TRY(authority_generate(keeper->settings->mesh.trust_domain, clock_wall_ms(), &fresh));
    else /* Otherwise the next replica to start would make a new root, and split the mesh in two. */
        log_warn("ca", "%s was deleted, and is being put back", object_ref_to_text(keeper->secret_ref).text);
    if (current && !fresh)
        return NULL;

    AUTO_JSON json_t *wanted = current ? json_deep_copy(current) : object_new(keeper->secret_ref);
    if (!current)
        json_object_set_new(wanted, "type", json_string(AUTHORITY_SECRET_TYPE));
    TRY(authority_write(fresh ? fresh : keeper->authority, json_ensure_object(wanted, "data")));
    *ret = TAKE_PTR(wanted);
    return NULL;
}

static json_t *reconsider_secret(void *context, const json_t *current)
{
    struct keeper *keeper = context;
    json_t *wanted = NULL;
    struct error *error =
        error_wrap(plan_secret(keeper, current, &wanted), "%s", object_ref_to_text(keeper->secret_ref).text);
    if (error && !keeper->authority)
        keeper->events.on_unusable(keeper->events.context, error);
    else
        log_failure(LOG_LEVEL_ERROR, "ca", error_wrap(error, "keeping the last good CA"));
    return wanted;
}

struct keeper *keeper_new(struct event_base *loop, struct store *store, const struct control_settings *settings,
                          const struct keeper_events *events)
{
    struct keeper *keeper = NEW(struct keeper);
    *keeper = (struct keeper){
        .settings = settings,
        .events = *events,
        .secret_ref = {KIND_SECRET, settings->mesh.system_namespace, AUTHORITY_SECRET_NAME},
        .config_map_ref = {KIND_CONFIG_MAP, settings->mesh.system_namespace, settings->root_config_map},
        .check = timer_new(loop, on_check, keeper),
    };
    keeper->secret = kept_object_new(loop, store, keeper->secret_ref, reconsider_secret, keeper);
    keeper->config_map = kept_object_new(loop, store, keeper->config_map_ref, reconsider_config_map, keeper);
    return keeper;
}

void keeper_free(struct keeper *keeper)
{
    if (!keeper)
        return;
    kept_object_free(keeper->secret);
    kept_object_free(keeper->config_map);
    timer_free(keeper->check);
    authority_free(keeper->authority);
    free(keeper);
}

const struct authority *keeper_authority(const struct keeper *keeper)
{
    return keeper->authority;
}
