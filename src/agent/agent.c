#include "agent/agent.h"

#include "agent/calls/plugin_server.h"
#include "agent/capture/kernel_check.h"
#include "agent/departure.h"
#include "agent/sidecars/repair.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/plugin_protocol.h"
#include "base/process.h"
#include "kube/store.h"
#include "net/kernel/capture.h"
#include "net/log_route.h"
#include "net/loop.h"

#include <sys/stat.h>

/* With the inquiry before them, these fit in the 30 s that Kubernetes gives a pod to end. */
#define ORDERLY_RELEASE_MS SECONDS(10)
#define HURRIED_RELEASE_MS SECONDS(10)

enum phase { PHASE_RUNNING, PHASE_INQUIRING, PHASE_RELEASING, PHASE_HURRYING, PHASE_ENDED };

struct own_socket {
    char *path;
    ino_t inode;
};

struct agent {
    struct event_base *loop;
    struct store *store;
    const struct agent_settings *settings;
    struct events *events;
    struct reconciler *reconciler;
    struct plugin_server *plugin_server;
    struct repairer *repairer;
    struct installer *installer; /* NULL if somebody else installs the plugin. */
    struct departure *departure; /* NULL if the agent has no DaemonSet. */
    struct http_server *health, *metrics;
    struct own_socket sockets[2]; /* For proxies, and for the plugin. */
    struct timer *socket_audit, *deadline;
    enum phase phase;
    enum departure_kind departure_kind;
    struct error *failure;
};

static void serve_liveness(void *context UNUSED, struct http_request *request)
{
    http_reply_text(request, 200, "ok\n");
}

/* It does not wait for a proxy, which cannot itself be ready without an agent. */
static void serve_readiness(void *context, struct http_request *request)
{
    const struct agent *agent = context;
    const char *reason = reconciler_why_unready(agent->reconciler);
    if (!reason && agent->installer)
        reason = installer_why_unready(agent->installer);
    if (reason)
        http_reply_text(request, 503, "not ready: %s\n", reason);
    else
        http_reply_text(request, 200, "ready\n");
}

static void serve_metrics(void *context, struct http_request *request)
{
    const struct agent *agent = context;
    AUTO_BUFFER struct buffer body = {0};
    reconciler_write_metrics(agent->reconciler, &body);
    plugin_server_write_metrics(agent->plugin_server, &body);
    repairer_write_metrics(agent->repairer, &body);
    if (agent->installer)
        installer_write_metrics(agent->installer, &body);
    events_write_metrics(agent->events, &body);
    store_write_metrics(agent->store, &body);
    process_write_metrics(&body);
    metrics_write_end(&body);
    http_reply_metrics(request, buffer_slice(&body));
}

static struct error *serve_http(struct agent *agent)
{
    static const struct http_route health[] = {
        {"/healthz", HTTP_METHOD_GET, serve_liveness},
        {"/readyz", HTTP_METHOD_GET, serve_readiness},
    };
    static const struct http_route metrics[] = {
        {"/metrics", HTTP_METHOD_GET, serve_metrics},
        {"/logging", HTTP_METHOD_POST, log_route_serve},
    };
    struct event_base *loop = agent->loop;
    const struct agent_settings *settings = agent->settings;
    agent->health = http_server_new(
        loop, &(struct http_server_options){.routes = health, .route_count = ARRAY_LEN(health), .context = agent});
    agent->metrics = http_server_new(
        loop, &(struct http_server_options){.routes = metrics, .route_count = ARRAY_LEN(metrics), .context = agent});
    if (!text_is_empty(settings->health_address))
        TRY(error_wrap(http_server_listen(agent->health, settings->health_address), "serve health checks"));
    if (!text_is_empty(settings->metrics_address))
        TRY(error_wrap(http_server_listen(agent->metrics, settings->metrics_address), "serve metrics"));
    return NULL;
}

static void end(struct agent *agent)
{
    agent->phase = PHASE_ENDED;
    loop_stop(agent->loop);
}

static bool is_releasing(const struct agent *agent)
{
    return agent->phase == PHASE_RELEASING || agent->phase == PHASE_HURRYING;
}

static void on_synced(void *context)
{
    struct agent *agent = context;
    plugin_server_start(agent->plugin_server);
    if (agent->installer && agent->phase == PHASE_RUNNING)
        installer_start(agent->installer);
}

static void on_advanced(void *context)
{
    struct agent *agent = context;
    plugin_server_review(agent->plugin_server);
    if (is_releasing(agent) && reconciler_has_released_all(agent->reconciler))
        end(agent);
}

static void on_pod_changed(void *context, const json_t *pod)
{
    repairer_review(((struct agent *)context)->repairer, pod);
}

static void on_pod_deleted(void *context, const char *uid)
{
    repairer_forget(((struct agent *)context)->repairer, uid);
}

static void on_glass_changed(void *context, bool broken)
{
    struct agent *agent = context;
    if (is_releasing(agent))
        return;
    if (broken)
        events_report_node(agent->events, EVENT_GLASS_BROKEN,
                           "the break-glass command has released it; its pods have no encryption and no policy");
    else
        log_info("agent", "break-glass has been undone");
    reconciler_set_regime(agent->reconciler, broken ? REGIME_RELEASE : REGIME_BY_LABELS);
}

static void on_deadline(void *context)
{
    struct agent *agent = context;
    if (agent->phase == PHASE_RELEASING) {
        log_warn("agent", "releasing the remaining pods without waiting for the API server or the proxy");
        agent->phase = PHASE_HURRYING;
        reconciler_set_regime(agent->reconciler, REGIME_RELEASE_AT_ONCE);
        timer_start(agent->deadline, HURRIED_RELEASE_MS);
    } else {
        agent->failure = error_new(ETIMEDOUT, "some pods could not be released, and need a restart");
        end(agent);
    }
}

static void on_departure_known(void *context, enum departure_kind kind)
{
    struct agent *agent = context;
    agent->departure_kind = kind;
    if (kind != DEPARTURE_RESTART) {
        log_info("agent", "leaving this node, and %s",
                 kind == DEPARTURE_UNINSTALL ? "releasing its pods" : "its pods captured");
        if (agent->installer)
            log_failure(LOG_LEVEL_ERROR, "install", installer_withdraw(agent->installer));
    }
    if (kind != DEPARTURE_UNINSTALL) {
        end(agent);
        return;
    }
    agent->phase = PHASE_RELEASING;
    reconciler_set_regime(agent->reconciler, REGIME_RELEASE);
    timer_start(agent->deadline, ORDERLY_RELEASE_MS);
}

static void on_signal(void *context)
{
    struct agent *agent = context;
    if (!agent->departure) {
        end(agent);
    } else if (agent->phase == PHASE_RUNNING) {
        agent->phase = PHASE_INQUIRING;
        departure_inquire(agent->departure);
    }
}

static ino_t inode_of(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? status.st_ino : 0;
}

/* Istio's agent takes a socket that is in use. Ending is also the remedy for a run directory that has been wiped,
 * since a new container mounts the new one. */
static void on_socket_audit(void *context)
{
    struct agent *agent = context;
    timer_start(agent->socket_audit, SECONDS(agent->settings->audit_interval_s));
    for (size_t i = 0; i < ARRAY_LEN(agent->sockets) && agent->phase == PHASE_RUNNING; i++) {
        ino_t inode = inode_of(agent->sockets[i].path);
        if (inode == agent->sockets[i].inode)
            continue;
        agent->failure = error_new(EADDRINUSE, "%s has been %s", agent->sockets[i].path,
                                   inode ? "taken by another agent, and a node must have only one" : "removed");
        end(agent);
    }
}

static struct error *open_sockets(struct agent *agent)
{
    const struct agent_settings *settings = agent->settings;
    const struct reconciler_listener listener = {on_synced, on_advanced, on_pod_changed, on_pod_deleted, agent};
    TRY(reconciler_open(agent->loop, agent->store, agent->events, settings, &listener, &agent->reconciler));
    agent->repairer = repairer_new(agent->reconciler, &settings->repair);
    TRY(plugin_server_open(agent->reconciler, settings, &agent->plugin_server));
    agent->sockets[0].path = xstrdup(settings->zds_socket);
    agent->sockets[1].path = xasprintf("%s/" PLUGIN_SOCKET_NAME, settings->run_dir);
    for (size_t i = 0; i < ARRAY_LEN(agent->sockets); i++)
        agent->sockets[i].inode = inode_of(agent->sockets[i].path);
    on_socket_audit(agent);
    return NULL;
}

static struct error *start(struct agent *agent)
{
    const struct agent_settings *settings = agent->settings;
    log_failure(LOG_LEVEL_WARN, "agent", process_raise_file_limit());
    TRY(kernel_check(&settings->rules, settings->host_root));
    struct error *error = open_sockets(agent);
    if (error)
        return error->code == EADDRINUSE ? error_wrap(error, "this node has an agent already") : error;
    TRY(serve_http(agent));
    if (settings->daemon_set)
        agent->departure = departure_new(agent->loop, agent->store, settings, on_departure_known, agent);
    if (!settings->install.enabled)
        return NULL;
    json_t *entry = cni_entry_new(PLUGIN_NAME, settings->run_dir, &settings->policy.excluded_namespaces);
    return installer_open(agent->loop, &settings->install, entry, &(struct installer_listener){on_glass_changed, agent},
                          &agent->installer);
}

/* After a hand-over the pods still need the node's table, and the operator the plugin's `yield`. */
static struct error *clean_node(struct agent *agent)
{
    reconciler_forget_node(agent->reconciler);
    for (size_t i = 0; i < ARRAY_LEN(agent->sockets); i++) {
        if (inode_of(agent->sockets[i].path) == agent->sockets[i].inode)
            log_failure(LOG_LEVEL_WARN, "agent", file_remove(agent->sockets[i].path));
    }
    if (agent->departure_kind == DEPARTURE_HAND_OVER)
        return NULL;
    log_failure(LOG_LEVEL_ERROR, "agent", capture_remove_node_table());
    if (!agent->installer)
        return NULL;
    /* Pods that are still captured need the plugin's `break-glass`. Multus too remembers how each pod started. */
    bool still_needed =
        agent->failure || departure_runtime_remembers(agent->departure) || installer_is_behind_multus(agent->installer);
    return still_needed ? installer_withdraw(agent->installer) : installer_uninstall(agent->installer);
}

static void agent_done(struct agent *agent)
{
    http_server_free(agent->metrics);
    http_server_free(agent->health);
    departure_free(agent->departure);
    installer_free(agent->installer);
    plugin_server_free(agent->plugin_server);
    repairer_free(agent->repairer);
    reconciler_free(agent->reconciler);
    events_free(agent->events);
    for (size_t i = 0; i < ARRAY_LEN(agent->sockets); i++)
        free(agent->sockets[i].path);
    timer_free(agent->socket_audit);
    timer_free(agent->deadline);
    error_free(agent->failure);
}

struct error *agent_run(struct event_base *loop, struct store *store, const struct agent_settings *settings)
{
    __attribute__((cleanup(agent_done))) struct agent agent = {
        .loop = loop,
        .store = store,
        .settings = settings,
        .events = events_new(store, settings->node_name),
        .socket_audit = timer_new(loop, on_socket_audit, &agent),
        .deadline = timer_new(loop, on_deadline, &agent),
    };
    TRY(start(&agent));
    loop_run(loop, on_signal, &agent);
    if (agent.departure_kind != DEPARTURE_RESTART)
        TRY(clean_node(&agent));
    return TAKE_PTR(agent.failure);
}
