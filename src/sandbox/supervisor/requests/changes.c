/* The requests that change the sandbox, and then wait until the change has taken effect. */
#include "sandbox/supervisor/requests/request.h"

#include "base/clock.h"

/* With no pod starting or going meanwhile. */
#define SETTLE_LIMIT_MS SECONDS(30)
/* For each node of a rolling update: time to become ready, or to use up the grace period, or both. */
#define ROLL_LIMIT_MS SECONDS(30 + REPLICA_GRACE_SECONDS)

enum { CONTROL_DEBUG_PORT = 15014 };

bool request_is_overdue(const struct request *request)
{
    int64_t now = clock_monotonic_ms();
    return now > request->deadline_ms && now > request->supervisor->progress_at_ms + SETTLE_LIMIT_MS;
}

/* The last wait, which the user will see, has the end of the role's log. */
static struct error *waiting_for(const struct request *request, const struct role *role, const char *what)
{
    AUTO_BUFFER struct buffer text = {0};
    role_describe(role, &text);
    buffer_printf(&text, " to %s", what);
    if (request_is_overdue(request))
        role_add_log_tail(role, &text);
    return error_new(EAGAIN, "%s", buffer_text(&text));
}

static struct error *check_ready(const struct request *request, const struct role *role)
{
    return role_is_ready(role) ? NULL : waiting_for(request, role, "become ready");
}

/* A rejection may be of the previous change, so it too is waited out. */
static struct error *check_synced(const struct request *request, const struct role *proxy)
{
    const char *awaited = "acknowledge its configuration";
    JSON_FOR_EACH (entry, JSON_AT(request->sync_report, "proxies")) {
        if (!slice_starts_with(slice_of_text(JSON_TEXT(entry, "name")), proxy->serving->name))
            continue;
        if (json_is_true(JSON_AT(entry, "synced")))
            return NULL;
        if (json_is_true(JSON_AT(entry, "rejected")))
            awaited = "accept the configuration that it rejected";
    }
    return waiting_for(request, proxy, awaited);
}

static struct error *check_acknowledged(struct request *request)
{
    struct supervisor *supervisor = request->supervisor;
    const struct role *control = supervisor_control(supervisor);
    const struct role *proxy = &supervisor->roles[supervisor->role_count - 1]; /* Any proxy's token will do. */
    if (!control->serving || !proxy->serving)
        return waiting_for(request, control->serving ? proxy : control, "start");
    if (!request->revision_known)
        TRY(directory_revision(supervisor->cluster.store, &request->revision));
    request->revision_known = true;
    struct ip_port server = ip_port_of(host_ip(control->serving->host, AF_INET), CONTROL_DEBUG_PORT);
    if (probe_poll(&request->sync, supervisor->cluster.loop, server, "/debug/sync", proxy->serving->token)) {
        json_decref(TAKE_PTR(request->sync_report));
        TRY(error_wrap(json_parse(buffer_slice(&request->sync.body), &request->sync_report), "read /debug/sync"));
    }
    if ((uint64_t)json_integer_value(JSON_AT(request->sync_report, "storeRevision")) < request->revision)
        return waiting_for(request, control, "read the change");
    SUPERVISOR_FOR_EACH_ROLE (role, supervisor) {
        if (role->kind == ROLE_PROXY)
            TRY(check_synced(request, role));
    }
    return NULL;
}

/* What no wait would mend, or NULL. */
static const struct error *find_failure(struct supervisor *supervisor)
{
    if (service_rules_failure(supervisor->rules))
        return service_rules_failure(supervisor->rules);
    SUPERVISOR_FOR_EACH_ROLE (role, supervisor) {
        if (role->failure && !(role->serving && role->serving->was_ready))
            return role->failure;
    }
    return NULL;
}

static struct error *check_settled(struct request *request)
{
    struct supervisor *supervisor = request->supervisor;
    const struct error *failure = find_failure(supervisor);
    if (failure)
        return error_new(failure->code, "%s", failure->text);
    SUPERVISOR_FOR_EACH_ROLE (role, supervisor)
        TRY(check_ready(request, role));
    AUTO_BUFFER struct buffer unsettled = {0};
    if (!request->revision_known && kubelet_find_unsettled(supervisor->kubelet, &unsettled))
        return error_new(EAGAIN, "%s", buffer_text(&unsettled));
    TRY(check_acknowledged(request));
    return supervisor_services_are_current(supervisor) ? NULL : error_new(EAGAIN, "the service rules to load");
}

static struct error *begin_change(struct request *request, bool deletes)
{
    struct supervisor *supervisor = request->supervisor;
    struct object_change change = {.manifests = JSON_AT(request->asked.body, "manifests"), .deletes = deletes};
    struct error *error =
        objects_change(&supervisor->objects, &supervisor->options.plan, supervisor->cluster.store, &change);
    json_object_set_new(request->answer.body, "missing", change.missing);
    if (change.faulty)
        json_object_set_new(request->answer.body, "fault",
                            json_pack("{so ss}", "manifest", change.faulty, "field", change.field));
    TRY(error);
    kubelet_follow(supervisor->kubelet, supervisor->objects.plan);
    supervisor->services_stale = true;
    request->check = check_settled;
    request->deadline_ms = clock_monotonic_ms() + SETTLE_LIMIT_MS;
    return NULL;
}

struct error *request_begin_apply(struct request *request)
{
    return begin_change(request, false);
}

struct error *request_begin_delete(struct request *request)
{
    return begin_change(request, true);
}

/* As with a DaemonSet, the next node's turn comes when the new process is ready, not when the old one has gone. */
static struct error *check_rolled_out(struct request *request)
{
    for (size_t i = 0; i < request->rollout.len; i++) {
        struct role *role = request->rollout.items[i];
        if (i == request->rollouts_begun) {
            if (role_is_rolling(role) || !role->serving)
                return waiting_for(request, role, "finish an earlier start");
            role_roll_out(role, JSON_TEXT(request->asked.body, "binary"));
            request->rollouts_begun++;
            request->deadline_ms = clock_monotonic_ms() + ROLL_LIMIT_MS;
        }
        if (role->failure)
            return error_new(role->failure->code, "%s", role->failure->text);
        TRY(check_ready(request, role));
        if (role->kind == ROLE_AGENT)
            TRY(check_ready(request, supervisor_proxy(request->supervisor, role->node)));
    }
    VECTOR_FOR_EACH (role, &request->rollout) {
        if ((*role)->outgoing)
            return waiting_for(request, *role, "finish with its old process");
    }
    return NULL;
}

struct error *request_begin_restart(struct request *request)
{
    struct supervisor *supervisor = request->supervisor;
    const json_t *asked = request->asked.body;
    enum role_kind kind;
    struct node *only = NULL;
    if (!role_kind_parse(JSON_TEXT(asked, "role"), &kind))
        return error_new(EINVAL, "there is no role %s", JSON_TEXT(asked, "role"));
    if (*JSON_TEXT(asked, "node"))
        TRY(cluster_find_node(&supervisor->cluster, JSON_TEXT(asked, "node"), &only));
    SUPERVISOR_FOR_EACH_ROLE (role, supervisor) {
        if (role->kind == kind && (!only || role->node == only || kind == ROLE_CONTROL))
            VECTOR_PUSH(&request->rollout, role);
    }
    request->check = check_rolled_out;
    request->deadline_ms = clock_monotonic_ms() + ROLL_LIMIT_MS;
    return NULL;
}
