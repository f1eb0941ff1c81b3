#include "control/remote/remote.h"

#include "base/base64.h"
#include "base/clock.h"
#include "base/log.h"
#include "kube/api/access/kubeconfig.h"
#include "kube/api/backend.h"
#include "net/loop.h"
#include "translate/multi/imports.h"

struct remote {
    const struct remote_inputs *inputs;
    char *id, *secret_name, *server;
    struct buffer offered, accepted; /* Kubeconfigs: the last as the Secret had it, and the last good one decoded. */
    bool has_new_credentials;
    struct error *refusal; /* Of the one offered. */
    char *failure;         /* Of the last request that failed. */

    struct feed *current, *next;
    bool is_imported; /* The local translator has had the first flush of `current`. */
    struct timer *begin_reading;
    int64_t began_ms;
};

/* The reading that has the latest credentials, or NULL. */
static struct feed *newest_feed(const struct remote *remote)
{
    return remote->next ? remote->next : remote->current;
}

static bool is_outdated(const struct remote *remote, const struct feed *feed)
{
    return !feed || remote->has_new_credentials || feed_is_stale(feed) ||
           !mesh_config_equal(remote->inputs->config, translator_get_settings(feed_translator(feed))->config);
}

static void take_stock(struct remote *remote)
{
    if (!remote->inputs->config || remote->accepted.len == 0 || !is_outdated(remote, newest_feed(remote)))
        return;
    int64_t wait_ms = remote->began_ms ? remote->began_ms + FEED_PAUSE_BETWEEN_READINGS_MS - clock_monotonic_ms() : 0;
    timer_start(remote->begin_reading, wait_ms > 0 ? wait_ms : 0);
}

static void import(struct remote *remote)
{
    if (!remote->current || !remote->inputs->local)
        return;
    imports_update(remote->inputs->local, feed_translator(remote->current), !remote->is_imported);
    remote->is_imported = true;
}

static void on_feed_settled(void *context, struct feed *feed)
{
    struct remote *remote = context;
    if (feed == remote->next) {
        log_info("remote", "cluster %s has been read", remote->id);
        feed_free(remote->current); /* It has a store of its own, which is not the one that calls. */
        remote->current = TAKE_PTR(remote->next);
        remote->is_imported = false;
        text_replace(&remote->failure, NULL);
    }
    import(remote);
    take_stock(remote);
    remote->inputs->on_changed(remote->inputs->context);
}

static bool is_failing(const struct feed *feed)
{
    struct store_health health = {0};
    if (feed)
        store_add_health(feed_store(feed), &health);
    return health.failing_watches > 0;
}

/* Each kind has a watch, and all fail alike, so the log has one line for each new cause. */
static void on_feed_failed(void *context, struct feed *feed, const struct error *error)
{
    struct remote *remote = context;
    if (remote->next && feed != remote->next) /* Old credentials are expected to stop working. */
        return;
    bool is_repeated = remote->failure && text_equal(strchr(remote->failure, ':'), strchr(error->text, ':'));
    log_printf(is_repeated ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARN, "remote", "cluster %s: %s", remote->id, error->text);
    text_replace(&remote->failure, error->text);
}

static struct error *open_store(struct remote *remote, struct slice kubeconfig, struct store **ret)
{
    AUTO_API_ACCESS struct api_access access = {0};
    TRY(kubeconfig_read_untrusted("kubeconfig", kubeconfig, &access));
    AUTO_FREE char *server = server_url_to_text(&access.server);
    bool trusts_anyone = access.trusts_anyone;
    TRY(api_store_open(remote->inputs->loop, &access, false, ret));
    if (trusts_anyone && !text_equal(remote->server, server))
        log_warn("remote", "cluster %s: its certificate is not checked, because of insecure-skip-tls-verify",
                 remote->id);
    text_replace(&remote->server, server);
    return NULL;
}

static void on_begin_reading(void *context)
{
    struct remote *remote = context;
    const struct remote_inputs *inputs = remote->inputs;
    struct store *store = NULL;
    remote->began_ms = clock_monotonic_ms();
    struct error *error = open_store(remote, buffer_slice(&remote->accepted), &store);
    if (log_failure(LOG_LEVEL_ERROR, "remote", error_wrap(error, "cluster %s", remote->id))) {
        take_stock(remote);
        return;
    }
    log_info("remote", "reading cluster %s at %s", remote->id, remote->server);
    const struct feed_options options = {
        .settings = inputs->settings,
        .config = inputs->config,
        .counters = inputs->counters,
        .on_settled = on_feed_settled,
        .on_failed = on_feed_failed,
        .context = remote,
    };
    feed_free(remote->next);
    remote->next = feed_open_remote(store, remote->id, &options);
    remote->has_new_credentials = false;
    text_replace(&remote->failure, NULL);
}

static struct error *accept_offer(struct remote *remote)
{
    AUTO_SECRET_BUFFER struct buffer text = {0};
    if (!base64_decode(buffer_slice(&remote->offered), &text))
        return error_new(EINVAL, "is not base64");
    struct store *trial = NULL;
    TRY(open_store(remote, buffer_slice(&text), &trial));
    store_free(trial);
    buffer_wipe(&remote->accepted);
    buffer_add(&remote->accepted, buffer_slice(&text));
    remote->has_new_credentials = true;
    return NULL;
}

void remote_set_credentials(struct remote *remote, const char *secret_name, const char *encoded)
{
    bool is_first = !remote->secret_name;
    text_replace(&remote->secret_name, secret_name);
    if (!is_first && slice_is(buffer_slice(&remote->offered), encoded))
        return;
    buffer_wipe(&remote->offered);
    buffer_add_text(&remote->offered, encoded);
    error_free(remote->refusal);
    remote->refusal = error_wrap(accept_offer(remote), "Secret %s/%s, key %s",
                                 remote->inputs->settings->mesh.system_namespace, secret_name, remote->id);
    if (remote->refusal)
        log_error("remote", "%s: %s", remote->accepted.len > 0 ? "keeping the last good kubeconfig" : "not connecting",
                  remote->refusal->text);
    take_stock(remote);
}

void remote_inputs_changed(struct remote *remote)
{
    import(remote);
    take_stock(remote);
}

static enum remote_state state_of(const struct remote *remote)
{
    if (remote->refusal)
        return REMOTE_REFUSED;
    if (remote->current && is_failing(newest_feed(remote)))
        return REMOTE_STALE;
    if (remote->current && !remote->next && !remote->has_new_credentials)
        return REMOTE_SYNCED;
    bool is_late = remote->next && !remote->has_new_credentials &&
                   clock_monotonic_ms() - remote->began_ms >= remote->inputs->settings->remote_timeout_ms;
    return is_late ? REMOTE_TIMEOUT : REMOTE_SYNCING;
}

struct remote_report remote_report(const struct remote *remote)
{
    const char *failure = is_failing(newest_feed(remote)) ? remote->failure : NULL;
    return (struct remote_report){
        .id = remote->id,
        .secret_name = remote->secret_name,
        .server = text_or(remote->server, ""),
        .error = remote->refusal ? remote->refusal->text : failure,
        .state = state_of(remote),
        .has_been_read = remote->current != NULL,
    };
}

struct remote *remote_new(const struct remote_inputs *inputs, const char *id)
{
    struct remote *remote = NEW(struct remote);
    *remote = (struct remote){
        .inputs = inputs, .id = xstrdup(id), .begin_reading = timer_new(inputs->loop, on_begin_reading, remote)};
    return remote;
}

void remote_free(struct remote *remote)
{
    feed_free(remote->current);
    feed_free(remote->next);
    timer_free(remote->begin_reading);
    buffer_wipe(&remote->offered);
    buffer_wipe(&remote->accepted);
    error_free(remote->refusal);
    free(remote->id);
    free(remote->secret_name);
    free(remote->server);
    free(remote->failure);
    free(remote);
}
