/* Each tick compares what is with what should be, and takes the next step. Nothing here waits. */
#include "sandbox/supervisor/state.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "net/loop.h"
#include "sandbox/location.h"
#include "sandbox/plan/layout.h"
#include "sandbox/services/cluster_dns.h"
#include "sandbox/services/discovery.h"
#include "sandbox/services/port_forward.h"
#include "sandbox/supervisor/requests/server.h"

#include <signal.h>

enum {
    BUSY_TICK_MS = 5,
    IDLE_TICK_MS = 1000,
    MAINTAIN_EVERY_MS = 10000,
    HURRY_AFTER_MS = 500, /* Then a second SIGTERM tells a proxy to stop draining. */
};

static const uint16_t control_ports[] = {15010, 15012, 15014}; /* xDS without TLS and with it, and monitoring. */
static const uint16_t proxy_ports[] = {15000, 15020, 15021};   /* Admin, metrics and readiness. */

/* The control plane's Service and Pod are known to DNS and the nodes, but are not among the user's objects. */
static void add_control(const struct replica *control, json_t *services, json_t *pods)
{
    struct ip_addr service_ip = layout_service_ip(AF_INET, LAYOUT_CONTROL_SERVICE);
    struct ip_addr pod_ip = host_ip(control->host, AF_INET);
    json_t *ports = json_array(), *labels = json_pack("{ss}", "sandbox role", "control");
    for (size_t i = 0; i < ARRAY_LEN(control_ports); i++)
        json_array_append_new(ports, json_pack("{si si}", "port", control_ports[i], "targetPort", control_ports[i]));
    json_array_append_new(services, json_pack("{s{ss ss} s{sO so s[s]}}", "metadata", "namespace", SYSTEM_NAMESPACE,
                                              "name", "istiod", "spec", "selector", labels, "ports", ports,
                                              "clusterIPs", ip_addr_to_text(&service_ip).text));
    json_array_append_new(pods, json_pack("{s{ss so} s{s[{ss}]}}", "metadata", "namespace", SYSTEM_NAMESPACE, "labels",
                                          labels, "status", "podIPs", "ip", ip_addr_to_text(&pod_ip).text));
}

static void publish_services(struct supervisor *supervisor)
{
    AUTO_JSON json_t *services = json_array(), *pods = json_array();
    const char *key;
    json_t *object;
    json_object_foreach (supervisor->objects.plan->objects, key, object) {
        if (plan_ref_of(object).kind == KIND_SERVICE)
            json_array_append(services, object);
    }
    kubelet_list_running(supervisor->kubelet, pods);
    supervisor->published_control = supervisor_control(supervisor)->serving;
    if (supervisor->published_control)
        add_control(supervisor->published_control, services, pods);
    cluster_dns_set_names(supervisor->dns, discovery_names(services, pods));
    AUTO_BUFFER struct buffer script = {0};
    discovery_write_rules(&script, services, pods);
    service_rules_load(supervisor->rules, buffer_slice(&script));
    supervisor->services_stale = false;
}

static bool services_need_publishing(struct supervisor *supervisor)
{
    return supervisor->services_stale || supervisor->published_control != supervisor_control(supervisor)->serving;
}

bool supervisor_services_are_current(struct supervisor *supervisor)
{
    return !services_need_publishing(supervisor) && !service_rules_are_loading(supervisor->rules);
}

/* The roles would find each other in any order, but each retry would cost time. */
static bool may_start_first(struct supervisor *supervisor, const struct role *role)
{
    return role->kind != ROLE_PROXY ||
           (role_is_ready(supervisor_control(supervisor)) && role_is_ready(supervisor_agent(supervisor, role->node)) &&
            supervisor_services_are_current(supervisor) && replica_root_exists(&supervisor->cluster));
}

/* An agent or a proxy of this node has just become ready. */
static void note_ready(struct supervisor *supervisor, const struct role *role)
{
    struct replica *proxy = supervisor_proxy(supervisor, role->node)->serving;
    if (!proxy)
        return;
    kubelet_open_node(supervisor->kubelet, role->node, supervisor_agent(supervisor, role->node)->serving->binary);
    if (role->kind == ROLE_AGENT)
        proxy->ready = false; /* Until it has connected to the new agent. */
}

/* True if any is still on its way. */
static bool step_roles(struct supervisor *supervisor)
{
    bool busy = false;
    SUPERVISOR_FOR_EACH_ROLE (role, supervisor) {
        if (!role->serving && !role->failure && may_start_first(supervisor, role))
            role_roll_out(role, role->kind == ROLE_PROXY ? supervisor->options.proxy : supervisor->options.lateen);
        bool was_ready = role_is_ready(role);
        role_step(role, role->kind != ROLE_CONTROL || supervisor_services_are_current(supervisor));
        if (role->kind != ROLE_CONTROL && !was_ready && role_is_ready(role))
            note_ready(supervisor, role);
        busy = busy || !role_is_ready(role) || role_is_rolling(role);
    }
    return busy;
}

/* False if none has a process. */
static bool signal_roles(struct supervisor *supervisor, int signal_number)
{
    bool any = false;
    SUPERVISOR_FOR_EACH_ROLE (role, supervisor) {
        if (role_signal(role, signal_number))
            any = true;
    }
    return any;
}

static void step_stopping(struct supervisor *supervisor)
{
    int64_t elapsed_ms = clock_monotonic_ms() - supervisor->stop_at_ms;
    if (!supervisor->hurried && elapsed_ms > HURRY_AFTER_MS) {
        supervisor->hurried = true;
        SUPERVISOR_FOR_EACH_ROLE (role, supervisor) {
            if (role->kind == ROLE_PROXY)
                role_signal(role, SIGTERM);
        }
    }
    if (!signal_roles(supervisor, 0) || elapsed_ms > SUPERVISOR_STOP_LIMIT_MS)
        loop_stop(supervisor->cluster.loop);
}

static bool step_running(struct supervisor *supervisor)
{
    bool busy = step_roles(supervisor);
    if (kubelet_step(supervisor->kubelet)) {
        supervisor->services_stale = true;
        supervisor->progress_at_ms = clock_monotonic_ms();
    }
    if (services_need_publishing(supervisor) && !service_rules_are_loading(supervisor->rules))
        publish_services(supervisor);
    /* By the wall clock, since tokens expire during a suspend. */
    if (llabs(clock_wall_ms() - supervisor->maintained_ms) >= MAINTAIN_EVERY_MS) {
        supervisor->maintained_ms = clock_wall_ms();
        SUPERVISOR_FOR_EACH_ROLE (role, supervisor)
            role_maintain(role);
    }
    bool waiting = requests_step(supervisor);
    return busy || waiting || kubelet_is_busy(supervisor->kubelet) || !supervisor_services_are_current(supervisor);
}

static void on_tick(void *context)
{
    struct supervisor *supervisor = context;
    bool busy = service_rules_are_loading(supervisor->rules);
    if (!busy)
        process_table_reap(&supervisor->cluster.processes);
    if (supervisor->stop_at_ms) {
        step_stopping(supervisor);
        busy = true;
    } else if (supervisor->objects.plan && step_running(supervisor)) {
        busy = true;
    }
    timer_start(supervisor->tick, busy ? BUSY_TICK_MS : IDLE_TICK_MS);
}

static void on_child_ended(evutil_socket_t signal_number UNUSED, short what UNUSED, void *context)
{
    timer_start(((struct supervisor *)context)->tick, 0);
}

static void on_stop_signal(void *context)
{
    struct supervisor *supervisor = context;
    if (supervisor->stop_at_ms)
        return;
    supervisor->stop_at_ms = clock_monotonic_ms();
    requests_close(supervisor);
    kubelet_kill_programs(supervisor->kubelet);
    signal_roles(supervisor, SIGTERM);
    signal_roles(supervisor, SIGCONT);
    timer_start(supervisor->tick, 0);
}

void supervisor_run(struct supervisor *supervisor)
{
    loop_run(supervisor->cluster.loop, on_stop_signal, supervisor);
}

static int proxy_network(void *context)
{
    const struct role *proxy = context;
    return proxy->serving ? proxy->serving->host->netns_fd : -1;
}

static struct role *add_role(struct supervisor *supervisor, enum role_kind kind, struct node *node)
{
    struct role *role = &supervisor->roles[supervisor->role_count++];
    *role = (struct role){.cluster = &supervisor->cluster, .kind = kind, .node = node};
    return role;
}

static struct error *equip_node(struct supervisor *supervisor, struct node *node)
{
    add_role(supervisor, ROLE_AGENT, node);
    struct role *proxy = add_role(supervisor, ROLE_PROXY, node);
    service_rules_add_node(supervisor->rules, node->host->netns_fd);
    for (size_t i = 0; i < ARRAY_LEN(proxy_ports); i++) {
        struct port_forward *forward = NULL;
        TRY(port_forward_new(supervisor->cluster.loop, node->host->netns_fd, proxy_ports[i], proxy_network, proxy,
                             &forward));
        VECTOR_PUSH(&supervisor->forwards, forward);
    }
    return NULL;
}

DEFINE_AUTO(struct supervisor *, supervisor_free)

struct error *supervisor_new(const struct sandbox_options *options, const char *directory, int outer_proc,
                             struct supervisor **ret)
{
    AUTO(supervisor_free) struct supervisor *supervisor = NEW(struct supervisor);
    struct cluster *cluster = &supervisor->cluster;
    struct event_base *loop = loop_new();
    supervisor->options = *options;
    *cluster = (struct cluster){
        .loop = loop, .directory = directory, .options = options->plan, .processes.outer_proc = outer_proc};
    list_init(&cluster->processes.running);
    list_init(&supervisor->requests);
    supervisor->kubelet = kubelet_new(cluster);
    supervisor->rules = service_rules_new(loop);
    supervisor->tick = timer_new(loop, on_tick, supervisor);
    supervisor->child_ended = must_allocate(evsignal_new(loop, SIGCHLD, on_child_ended, supervisor));
    event_add(supervisor->child_ended, NULL);

    TRY(cluster_build(cluster));
    AUTO_FREE char *store = xasprintf("%s/" SANDBOX_STORE, directory);
    TRY(directory_open(store, DIRECTORY_CREATE, &cluster->store));
    TRY(cluster_dns_new(loop, layout_service_ip(AF_INET, LAYOUT_DNS_SERVICE), &supervisor->dns));
    add_role(supervisor, ROLE_CONTROL, &cluster->nodes[0]);
    for (uint32_t i = 0; i < options->plan.node_count; i++)
        TRY(equip_node(supervisor, &cluster->nodes[i]));
    TRY(requests_listen(supervisor));
    *ret = TAKE_PTR(supervisor);
    return NULL;
}

void supervisor_free(struct supervisor *supervisor)
{
    if (!supervisor)
        return;
    requests_close(supervisor);
    VECTOR_FOR_EACH (forward, &supervisor->forwards)
        port_forward_free(*forward);
    VECTOR_DONE(&supervisor->forwards);
    service_rules_free(supervisor->rules);
    cluster_dns_free(supervisor->dns);
    SUPERVISOR_FOR_EACH_ROLE (role, supervisor)
        role_done(role);
    kubelet_free(supervisor->kubelet);
    objects_done(&supervisor->objects);
    event_free(supervisor->child_ended);
    timer_free(supervisor->tick);
    cluster_done(&supervisor->cluster);
    directory_free(supervisor->cluster.store);
    close_fd(&supervisor->cluster.processes.outer_proc);
    loop_free(supervisor->cluster.loop);
    free(supervisor);
}
