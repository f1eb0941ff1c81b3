#include "proxy/path/acceptor.h"

#include "net/socket.h"
#include "proxy/path/connection/inbound.h"
#include "proxy/path/connection/outbound.h"
#include "proxy/path/loop/socket.h"
#include "proxy/path/tunnel/opening.h"

#include <sys/epoll.h>
#include <unistd.h>

enum {
    ACCEPTS_PER_PASS = 32,
    ACCEPT_RETRY_MS = 100,
    /* A hop between threads has a cost, so small differences in load are left alone. */
    LOAD_TOLERANCE = 2,
};

/* A new socket, on its way to the worker that will serve it. */
struct arrival {
    struct task task;
    struct shard *shard;
    enum pod_port port;
    int fd;
    struct ip_port source;
};

/* Zero if the socket has failed already. */
static struct ip_port find_dialled(const struct arrival *arrival)
{
    struct ip_port original = {0};
    if (arrival->port != PORT_HBONE)
        original = socket_original_destination(arrival->fd, ip_addr_family(&arrival->source.ip));
    return original.port != 0 ? original : socket_local_address(arrival->fd);
}

static void serve(const struct arrival *arrival)
{
    struct ip_port dialled = find_dialled(arrival);
    int fd = arrival->fd;
    if (dialled.ip.len == 0) {
        close(fd);
        shard_forget_accepted(arrival->shard, arrival->port);
    } else if (arrival->port == PORT_HBONE) {
        tunnel_accept(arrival->shard, fd, &arrival->source, &dialled);
    } else if (arrival->port == PORT_OUTBOUND) {
        outbound_start(arrival->shard, fd, &arrival->source, &dialled);
    } else {
        inbound_start_plaintext(arrival->shard, fd, &arrival->source, &dialled);
    }
}

static void serve_posted(struct task *task)
{
    AUTO_FREE struct arrival *arrival = CONTAINER_OF(task, struct arrival, task);
    serve(arrival);
}

/* The kernel wakes the same idle worker every time, which would leave all of a pod's long connections on one core. */
static struct shard *least_loaded(struct shard *own, enum pod_port port)
{
    struct shard *best = own;
    for (uint32_t i = 0; i < own->pod->datapath->worker_count; i++) {
        struct shard *other = &own->pod->shards[i];
        unsigned ours = best->acceptors[port].accepted, theirs = other->acceptors[port].accepted;
        if (theirs < ours || (theirs == ours && other->worker->accepted + LOAD_TOLERANCE < best->worker->accepted))
            best = other;
    }
    return best;
}

static void place(struct shard *own, struct arrival arrival)
{
    if (!datapath_pod_has_room(own->pod)) {
        telemetry_count(own->pod->datapath->telemetry, EVENT_POD_QUOTA);
        close(arrival.fd); /* With a reset, which it has inherited from the listener. */
        return;
    }
    arrival.shard = least_loaded(own, arrival.port);
    shard_note_accepted(arrival.shard, arrival.port);
    if (arrival.shard == own) {
        serve(&arrival);
        return;
    }
    struct arrival *posted = xmemdup(&arrival, sizeof(arrival));
    task_init(&posted->task, serve_posted);
    reactor_post(&arrival.shard->worker->reactor, &posted->task);
}

/* Returns whether more may be waiting. */
static bool accept_some(struct acceptor *acceptor)
{
    struct shard *shard = acceptor->shard;
    for (int i = 0; i < ACCEPTS_PER_PASS; i++) {
        union socket_address raw = {0};
        struct arrival arrival = {.port = (enum pod_port)(acceptor - shard->acceptors)};
        arrival.fd = accept4(acceptor->listener.fd, &raw.any, &(socklen_t){sizeof(raw)}, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (arrival.fd >= 0) {
            ip_port_from_socket(&raw, &arrival.source);
            place(shard, arrival);
        } else if (errno == EAGAIN) {
            return false;
        } else if (errno != ECONNABORTED) {
            /* Out of descriptors or memory. The connection stays queued, and no new event will come for it. */
            telemetry_count(shard->pod->datapath->telemetry, EVENT_ACCEPT_FAILED);
            deadline_start(&shard->worker->reactor, &acceptor->retry, ACCEPT_RETRY_MS);
            return false;
        }
    }
    return true;
}

static void run_acceptor(struct task *task)
{
    struct acceptor *acceptor = CONTAINER_OF(task, struct acceptor, task);
    if (accept_some(acceptor))
        task_schedule(&acceptor->shard->worker->reactor, task);
}

struct error *acceptors_start(struct shard *shard)
{
    for (enum pod_port port = 0; port < POD_PORT_COUNT; port++) {
        struct acceptor *acceptor = &shard->acceptors[port];
        task_init(&acceptor->task, run_acceptor);
        deadline_init(&acceptor->retry, &acceptor->task);
        acceptor->listener = (struct watch){.task = &acceptor->task, .fd = shard->pod->listeners[port]};
        if (!watch_start(&shard->worker->reactor, &acceptor->listener, EPOLLIN | EPOLLEXCLUSIVE))
            return error_from_errno(errno, "watch a listener");
        acceptor->shard = shard;
    }
    return NULL;
}

void acceptors_empty_queues(struct shard *shard)
{
    for (enum pod_port port = 0; port < POD_PORT_COUNT; port++) {
        struct acceptor *acceptor = &shard->acceptors[port];
        /* No more than a queue can hold, since clients may go on filling it. */
        int passes = acceptor->shard ? LISTEN_BACKLOG / ACCEPTS_PER_PASS : 0;
        while (passes > 0 && accept_some(acceptor))
            passes--;
    }
}

void acceptors_stop(struct shard *shard)
{
    for (enum pod_port port = 0; port < POD_PORT_COUNT; port++) {
        struct acceptor *acceptor = &shard->acceptors[port];
        if (!acceptor->shard)
            continue;
        accept_some(acceptor);
        watch_stop(&shard->worker->reactor, &acceptor->listener);
        task_cancel(&acceptor->task);
        deadline_stop(&acceptor->retry);
        acceptor->shard = NULL;
    }
}
