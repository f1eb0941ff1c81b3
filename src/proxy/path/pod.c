#include "proxy/path/pod.h"

#include "base/fd.h"
#include "mesh/index.h"
#include "mesh/ports.h"
#include "net/kernel/netns.h"
#include "net/socket.h"
#include "proxy/path/loop/socket.h"

#include <netinet/tcp.h>

enum {
    /* A pod may hold this many times the descriptors that are still free: alone that is three quarters of them, and
     * however many pods are greedy, the others find some left. */
    POD_SHARE_OF_FREE_DESCRIPTORS = 3,
};

static bool set_keepalive(int fd, const struct datapath_settings *settings)
{
    if (!settings->keepalive.enabled)
        return true;
    int idle = (int)((settings->keepalive.idle_ms + 999) / 1000);
    int interval = (int)((settings->keepalive.interval_ms + 999) / 1000);
    int probes = (int)settings->keepalive.probes;
    int64_t all_ms = (idle + (int64_t)interval * probes) * 1000;
    return socket_set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, idle) &&
           socket_set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, interval) &&
           socket_set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, probes) &&
           socket_set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1) &&
           (!settings->keepalive.limits_unacknowledged ||
            socket_set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, all_ms > INT32_MAX ? INT32_MAX : (int)all_ms));
}

static bool set_transparent(int fd, int family, bool on)
{
    return family == AF_INET6 ? socket_set_option(fd, IPPROTO_IPV6, IPV6_TRANSPARENT, on)
                              : socket_set_option(fd, IPPROTO_IP, IP_TRANSPARENT, on);
}

/* Nothing is congested between two sockets of one pod, but where BBR is the default it paces them all the same, with a
 * timer for each packet. Reno is in every kernel. */
static void stop_pacing(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
}

static bool set_common_options(const struct datapath_pod *pod, int fd)
{
    /* If this process is killed, a stream that was cut off must not look complete. */
    socket_set_reset_on_close(fd, true);
    return socket_set_mark(fd, pod->datapath->settings.packet_mark) &&
           socket_set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
}

static int open_socket(const struct datapath_pod *pod, int family)
{
    return netns_socket(pod->netns_fd, family, SOCK_STREAM | SOCK_NONBLOCK, 0);
}

static bool bind_to(int fd, struct ip_port address)
{
    union socket_address raw;
    socklen_t len = ip_port_to_socket(&address, &raw);
    return bind(fd, &raw.any, len) == 0;
}

/* Accepted sockets inherit these. */
static struct error *set_listener_options(struct datapath_pod *pod, enum pod_port port)
{
    const struct datapath_settings *settings = &pod->datapath->settings;
    int fd = pod->listeners[port], family;
    if (getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof(family)}) != 0 ||
        !set_common_options(pod, fd))
        return error_from_errno(errno, "mark a listener in the pod");
    /* Only to learn whether deliveries may be. Were it left on, the kernel would give a SYN to the accepted socket of
     * another redirected connection from the same port, even though NAT has told the two apart. */
    if (pod->keeps_source && !(set_transparent(fd, family, true) && set_transparent(fd, family, false))) {
        if (settings->original_source == ORIGINAL_SOURCE_REQUIRED)
            return error_from_errno(errno, "make a socket transparent, to keep clients' addresses");
        pod->keeps_source = false;
    }
    if (port == PORT_OUTBOUND)
        stop_pacing(fd);
    /* An adopted listener has those of the last proxy. Tunnels have pings. */
    if (!socket_set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 0) ||
        !socket_set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 0) ||
        (port != PORT_HBONE && !set_keepalive(fd, settings)))
        return error_from_errno(errno, "set the keepalive options");
    return NULL;
}

static struct error *open_listener(struct datapath_pod *pod, enum pod_port port)
{
    static const uint16_t numbers[] = {MESH_PORT_OUTBOUND, MESH_PORT_INBOUND_PLAINTEXT, MESH_PORT_HBONE};
    const struct datapath_settings *settings = &pod->datapath->settings;
    int family = settings->ipv6 ? AF_INET6 : AF_INET, fd = open_socket(pod, family);
    if (fd < 0 && errno == EAFNOSUPPORT)
        fd = open_socket(pod, family = AF_INET);
    if (fd < 0)
        return error_from_errno(errno, "make a socket in the pod");
    pod->listeners[port] = fd;
    TRY(set_listener_options(pod, port));
    if (!socket_set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) ||
        !socket_set_option(fd, SOL_SOCKET, SO_REUSEPORT, settings->reuse_port) ||
        (family == AF_INET6 && !socket_set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0)) ||
        !bind_to(fd, ip_port_of(ip_addr_any(family), numbers[port])) || listen(fd, LISTEN_BACKLOG) != 0)
        return error_from_errno(errno, "listen on port %u", numbers[port]);
    return NULL;
}

struct error *datapath_pod_new(struct datapath *datapath, const struct pod_name *name, int netns_fd,
                               const int *listeners, struct datapath_pod **ret)
{
    struct datapath_pod *pod = xcalloc(1, sizeof(*pod) + datapath->worker_count * sizeof(struct shard));
    list_init(&pod->link);
    pod->datapath = datapath;
    pod->namespace = xstrdup(name->namespace);
    pod->name = xstrdup(name->name);
    pod->service_account = xstrdup(name->service_account);
    pod->netns_fd = netns_fd;
    pod->keeps_source = datapath->settings.original_source != ORIGINAL_SOURCE_NEVER;
    for (enum pod_port port = 0; port < POD_PORT_COUNT; port++)
        pod->listeners[port] = listeners ? listeners[port] : -1;
    for (uint32_t i = 0; i < datapath->worker_count; i++) {
        struct shard *shard = &pod->shards[i];
        shard->worker = datapath->workers[i];
        shard->pod = pod;
        list_init(&shard->link);
        list_init(&shard->connections);
        list_init(&shard->tunnels);
    }

    struct error *error = NULL;
    for (enum pod_port port = 0; !error && port < POD_PORT_COUNT; port++)
        error = listeners ? set_listener_options(pod, port) : open_listener(pod, port);
    if (error)
        datapath_pod_free(pod);
    else
        *ret = pod;
    return error;
}

void datapath_pod_close_listeners(struct datapath_pod *pod)
{
    for (enum pod_port port = 0; port < POD_PORT_COUNT; port++)
        close_fd(&pod->listeners[port]);
}

void datapath_pod_free(struct datapath_pod *pod)
{
    datapath_pod_close_listeners(pod);
    list_remove(&pod->link);
    free(pod->namespace);
    free(pod->name);
    free(pod->service_account);
    free(pod);
}

bool datapath_pod_has_room(const struct datapath_pod *pod)
{
    size_t limit = pod->datapath->descriptor_limit;
    return pod->sockets / POD_SHARE_OF_FREE_DESCRIPTORS < limit - min_size(pod->datapath->sockets, limit);
}

const struct workload *datapath_pod_workload(const struct datapath_pod *pod, const struct mesh_index *mesh)
{
    return mesh_local_workload(mesh, pod->namespace, pod->name, pod->service_account);
}

struct error *shard_adopt_socket(struct shard *shard, int fd, struct watch *socket)
{
    if (fd < 0)
        return error_new(EBADF, "a socket is missing");
    *socket = (struct watch){.task = socket->task, .fd = fd};
    shard->pod->sockets++;
    shard->pod->datapath->sockets++;
    if (socket_watch(&shard->worker->reactor, socket))
        return NULL;
    struct error *error = error_from_errno(errno, "watch a socket");
    shard_close_socket(shard, socket, END_RESET);
    return error;
}

/* The port is left to connect(), which can share one among different servers. */
static bool take_address(int fd, struct ip_addr source)
{
    return socket_set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1) && bind_to(fd, ip_port_of(source, 0));
}

static struct error *choose_source(const struct datapath_pod *pod, int fd, const struct ip_addr *client,
                                   const struct ip_addr *application)
{
    int family = ip_addr_family(application);
    if (pod->keeps_source && client->len == application->len && !ip_addr_equal(client, application) &&
        !ip_addr_is_loopback(application)) {
        if (!set_transparent(fd, family, true) || !take_address(fd, *client))
            return error_from_errno(errno, "take the client's address %s", ip_addr_to_text(client).text);
    } else if (pod->datapath->settings.uses_sidecar_source && !take_address(fd, mesh_sidecar_source(family))) {
        return error_from_errno(errno, "take the sidecar's address");
    }
    return NULL;
}

struct error *shard_dial(struct shard *shard, const struct ip_port *to, const struct ip_addr *client,
                         struct watch *socket)
{
    const struct datapath_pod *pod = shard->pod;
    AUTO_CLOSE int fd = open_socket(pod, ip_addr_family(&to->ip));
    if (fd < 0 || !set_common_options(pod, fd) || (!client && !set_keepalive(fd, &pod->datapath->settings)))
        return error_from_errno(errno, "make a socket in the pod");
    if (client) {
        stop_pacing(fd);
        TRY(choose_source(pod, fd, client, &to->ip));
    }
    union socket_address raw;
    socklen_t len = ip_port_to_socket(to, &raw);
    if (connect(fd, &raw.any, len) != 0 && errno != EINPROGRESS)
        return shard_connect_error(to, errno);
    return shard_adopt_socket(shard, take_fd(&fd), socket);
}

struct error *shard_connect_error(const struct ip_port *to, int code)
{
    return error_from_errno(code, "connect to %s", ip_port_to_text(to).text);
}

void shard_close_socket(struct shard *shard, struct watch *socket, enum socket_end end)
{
    if (socket->fd < 0)
        return;
    if (end == END_CLEAN)
        socket_set_reset_on_close(socket->fd, false);
    if (socket->shared)
        socket_end_for_all(socket->fd, end == END_RESET);
    watch_stop(&shard->worker->reactor, socket);
    close(socket->fd);
    *socket = (struct watch){.task = socket->task, .fd = -1};
    shard->pod->sockets--;
    shard->pod->datapath->sockets--;
}

void shard_note_accepted(struct shard *shard, enum pod_port port)
{
    shard->acceptors[port].accepted++;
    shard->worker->accepted++;
}

void shard_forget_accepted(struct shard *shard, enum pod_port port)
{
    shard->acceptors[port].accepted--;
    shard->worker->accepted--;
}
