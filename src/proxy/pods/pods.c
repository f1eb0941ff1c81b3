#include "proxy/pods/pods.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/text.h"
#include "net/loop.h"
#include "proxy/dns/dns_proxy.h"
#include "proxy/pods/connection_list.h"
#include "proxy/pods/private.h"

#include <fcntl.h>

/* The kubelet's default is 110, and the largest nodes run about a thousand. */
enum { MAX_PODS = 8192 };
#define RETRY_INTERVAL_MS SECONDS(5)

static void on_credentials(struct identity_claim *claim, struct hbone_credentials *credentials, const char *problem)
{
    struct pod *pod = CONTAINER_OF(claim, struct pod, claim);
    pod->has_certificate = credentials != NULL;
    if (credentials)
        datapath_set_credentials(pod->path, credentials);
    else
        datapath_set_no_credentials(pod->path, problem);
}

/* The agent names the account, and only the control plane knows the trust domain. A pod whose record goes first, as it
 * may while the pod terminates, keeps what it had. */
void pod_follow_workload(struct pod *pod)
{
    const struct pods_options *options = &pod->owner->options;
    const struct workload *workload =
        mesh_local_workload(options->mesh, pod->name.namespace, pod->name.name, pod->name.service_account);
    if (!workload || !pod->path)
        return;
    AUTO_FREE char *uri = spiffe_format(workload->trust_domain, pod->name.namespace, pod->name.service_account);
    identities_claim(options->identities, uri, &pod->claim);
    if (pod->dns)
        dns_server_set_workload(pod->dns, workload);
}

/* Starts whatever it lacks. An adopted pod lacks only its DNS server. */
static struct error *start(struct pod *pod)
{
    const struct pods_options *options = &pod->owner->options;
    struct error *error = NULL;
    if (!pod->dns)
        error = dns_server_new(options->dns, pod->netns_fd, pod->name.namespace, &pod->dns);
    if (!error && !pod->path) {
        error = datapath_add_pod(options->datapath, &pod->name, pod->netns_fd, &pod->path);
        pod->owner->started += !error;
    }
    if (error) {
        dns_server_free(TAKE_PTR(pod->dns));
        if (!timer_is_running(pod->owner->retry_timer))
            timer_start(pod->owner->retry_timer, RETRY_INTERVAL_MS);
        return error_wrap(error, "serve pod %s/%s", pod->name.namespace, pod->name.name);
    }
    log_info("pods", "serving %s/%s", pod->name.namespace, pod->name.name);
    pod_follow_workload(pod);
    return NULL;
}

static void pod_free(struct pod *pod)
{
    struct pods *pods = pod->owner;
    identity_claim_release(&pod->claim);
    dns_server_free(pod->dns);
    if (pod->path) {
        datapath_remove_pod(pod->path);
        pods->stopped++;
        log_info("pods", "no longer serving %s/%s", pod->name.namespace, pod->name.name);
    }
    map_remove_text(&pods->by_uid, pod->uid);
    list_remove(&pod->link);
    close_fd(&pod->netns_fd);
    arena_done(&pod->texts);
    free(pod);
}

void pods_start_pending(struct pods *pods)
{
    LIST_FOR_EACH (struct pod, pod, &pods->all, link) {
        if (!pod->path || !pod->dns)
            log_failure(LOG_LEVEL_WARN, "pods", start(pod));
    }
}

static void retry_pending(void *pods)
{
    pods_start_pending(pods);
}

struct pods *pods_new(struct event_base *loop, const struct pods_options *options)
{
    struct pods *pods = NEW(struct pods);
    pods->options = *options;
    list_init(&pods->all);
    pods->retry_timer = timer_new(loop, retry_pending, pods);
    return pods;
}

void pods_free(struct pods *pods)
{
    if (!pods)
        return;
    pods_remove_all(pods);
    map_done(&pods->by_uid);
    timer_free(pods->retry_timer);
    free(pods);
}

struct error *pods_register(struct pods *pods, const char *uid, const struct pod_name *name, int netns_fd)
{
    struct netns_id netns;
    TRY(error_wrap(netns_identify(netns_fd, &netns), "serve pod %s/%s", name->namespace, name->name));
    struct pod *known = map_get_text(&pods->by_uid, uid);
    if (known && known->path && netns_id_equal(known->netns, netns)) {
        known->in_snapshot = true;
        return NULL;
    }
    if (known) /* The runtime has made the pod a new sandbox, or it never started. */
        pod_free(known);
    if (pods->by_uid.len >= MAX_PODS)
        return error_new(ENOSPC, "serve pod %s/%s: the limit is %d pods", name->namespace, name->name, MAX_PODS);
    int own_fd = netns_fd == NETNS_CURRENT ? NETNS_CURRENT : fcntl(netns_fd, F_DUPFD_CLOEXEC, 0);
    if (netns_fd != NETNS_CURRENT && own_fd < 0)
        return error_from_errno(errno, "serve pod %s/%s", name->namespace, name->name);

    struct pod *pod = NEW(struct pod);
    pod->owner = pods;
    pod->uid = arena_dup(&pod->texts, slice_of_text(uid));
    pod->name.namespace = arena_dup(&pod->texts, slice_of_text(name->namespace));
    pod->name.name = arena_dup(&pod->texts, slice_of_text(name->name));
    pod->name.service_account = arena_dup(&pod->texts, slice_of_text(name->service_account));
    pod->netns_fd = own_fd;
    pod->netns = netns;
    pod->in_snapshot = true;
    pod->claim.on_change = on_credentials;
    list_append(&pods->all, &pod->link);
    map_put_text(&pods->by_uid, pod->uid, pod);
    return NULL;
}

struct error *pods_add(struct pods *pods, const char *uid, const struct pod_name *name, int netns_fd)
{
    TRY(pods_register(pods, uid, name, netns_fd));
    struct pod *pod = map_get_text(&pods->by_uid, uid);
    return pod->path ? NULL : start(pod);
}

void pods_remove(struct pods *pods, const char *uid)
{
    struct pod *pod = map_get_text(&pods->by_uid, uid);
    if (pod)
        pod_free(pod);
}

void pods_begin_snapshot(struct pods *pods)
{
    pods_drop_pending(pods);
    LIST_FOR_EACH (struct pod, pod, &pods->all, link)
        pod->in_snapshot = false;
}

void pods_keep(struct pods *pods, const char *uid)
{
    struct pod *pod = map_get_text(&pods->by_uid, uid);
    if (pod)
        pod->in_snapshot = true;
}

void pods_end_snapshot(struct pods *pods)
{
    LIST_FOR_EACH (struct pod, pod, &pods->all, link) {
        if (!pod->in_snapshot)
            pod_free(pod);
    }
}

void pods_follow_mesh(struct pods *pods)
{
    LIST_FOR_EACH (struct pod, pod, &pods->all, link)
        pod_follow_workload(pod);
}

void pods_drop_pending(struct pods *pods)
{
    LIST_FOR_EACH (struct pod, pod, &pods->all, link) {
        if (!pod->path)
            pod_free(pod);
    }
}

static size_t count_active(const struct pods *pods)
{
    return pods->started - pods->stopped;
}

size_t pods_count_pending(const struct pods *pods)
{
    return pods->by_uid.len - count_active(pods);
}

const char *pods_describe_lack(const struct pods *pods)
{
    LIST_FOR_EACH (struct pod, pod, &pods->all, link) {
        if (!pod->has_certificate)
            return pod->claim.identity ? "certificate" : "the control plane's description of this pod";
    }
    return NULL;
}

void pods_remove_all(struct pods *pods)
{
    LIST_FOR_EACH (struct pod, pod, &pods->all, link)
        pod_free(pod);
    timer_stop(pods->retry_timer);
}

void pods_drain_dns(struct pods *pods)
{
    dns_proxy_drain(pods->options.dns);
}

json_t *pods_to_json(const struct pods *pods)
{
    json_t *object = must_allocate(json_object());
    LIST_FOR_EACH (struct pod, pod, &pods->all, link) {
        json_t *connections = pod->path ? connection_list_to_json(pod->path) : NULL;
        json_object_set_new(object, pod->uid,
                            json_pack("{ss s{ss ss ss} so*}", "state", pod->path ? "Up" : "Pending", "info", "name",
                                      pod->name.name, "namespace", pod->name.namespace, "serviceAccount",
                                      pod->name.service_account, "connections", connections));
    }
    return object;
}

void pods_write_metrics(const struct pods *pods, struct buffer *out)
{
    const struct {
        struct metric metric;
        uint64_t value;
    } rows[] = {
        {{"workload_manager_active_proxy_count", METRIC_GAUGE, "Pods being served."}, count_active(pods)},
        {{"workload_manager_pending_proxy_count", METRIC_GAUGE, "Pods that failed to start."},
         pods_count_pending(pods)},
        {{"workload_manager_proxies_started", METRIC_COUNTER, "Pods that began to be served."}, pods->started},
        {{"workload_manager_proxies_stopped", METRIC_COUNTER, "Pods that ceased to be served."}, pods->stopped},
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++)
        metrics_write_single(out, &rows[i].metric, rows[i].value);
}
