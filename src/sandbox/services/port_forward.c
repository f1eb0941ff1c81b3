#include "sandbox/services/port_forward.h"

#include "base/list.h"
#include "net/kernel/netns.h"
#include "net/listener.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <unistd.h>

enum { MAX_RELAYS = 1024, MAX_QUEUED = 256 << 10 };

struct port_forward {
    struct evconnlistener *listener;
    uint16_t port;
    port_forward_target_fn *target;
    void *context;
    struct list relays;
    size_t relay_count;
};

struct relay_side {
    struct relay *relay;
    struct relay_side *other;
    struct bufferevent *stream;
    bool input_ended;
    bool output_ended;
};

struct relay {
    struct port_forward *forward;
    struct relay_side sides[2];
    struct list link;
};

static void relay_free(struct relay *relay)
{
    relay->forward->relay_count--;
    list_remove(&relay->link);
    bufferevent_free(relay->sides[0].stream);
    bufferevent_free(relay->sides[1].stream);
    free(relay);
}

static size_t queued_for(const struct relay_side *side)
{
    return evbuffer_get_length(bufferevent_get_output(side->stream));
}

static void on_input(struct bufferevent *stream, void *context)
{
    struct relay_side *side = context;
    bufferevent_write_buffer(side->other->stream, bufferevent_get_input(stream));
    if (queued_for(side->other) >= MAX_QUEUED)
        bufferevent_disable(stream, EV_READ);
}

static void on_flushed(struct bufferevent *stream, void *context)
{
    struct relay_side *side = context;
    if (!side->other->input_ended) {
        bufferevent_enable(side->other->stream, EV_READ);
        return;
    }
    shutdown(bufferevent_getfd(stream), SHUT_WR);
    side->output_ended = true;
    if (side->other->output_ended)
        relay_free(side->relay);
}

static void on_event(struct bufferevent *stream UNUSED, short what, void *context)
{
    struct relay_side *side = context;
    if (what & BEV_EVENT_ERROR) {
        relay_free(side->relay);
    } else if (what & BEV_EVENT_EOF) {
        side->input_ended = true;
        if (queued_for(side->other) == 0)
            on_flushed(side->other->stream, side->other);
    }
}

static int dial(const struct port_forward *forward)
{
    int netns_fd = forward->relay_count < MAX_RELAYS ? forward->target(forward->context) : -1;
    int fd = netns_fd < 0 ? -1 : netns_socket(netns_fd, AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    struct ip_port address = ip_port_of(ip_addr_loopback(AF_INET), forward->port);
    union socket_address raw;
    socklen_t raw_len = ip_port_to_socket(&address, &raw);
    if (fd >= 0 && connect(fd, &raw.any, raw_len) < 0 && errno != EINPROGRESS) {
        close(fd);
        return -1;
    }
    return fd;
}

static void on_connection(struct evconnlistener *listener, evutil_socket_t fd, struct sockaddr *peer UNUSED,
                          int peer_len UNUSED, void *context)
{
    struct port_forward *forward = context;
    const int fds[] = {fd, dial(forward)};
    if (fds[1] < 0) {
        close(fd);
        return;
    }
    struct relay *relay = NEW(struct relay);
    relay->forward = forward;
    list_append(&forward->relays, &relay->link);
    forward->relay_count++;
    for (size_t i = 0; i < 2; i++) {
        struct relay_side *side = &relay->sides[i];
        *side = (struct relay_side){.relay = relay, .other = &relay->sides[1 - i]};
        side->stream =
            must_allocate(bufferevent_socket_new(evconnlistener_get_base(listener), fds[i], BEV_OPT_CLOSE_ON_FREE));
        bufferevent_setcb(side->stream, on_input, on_flushed, on_event, side);
        bufferevent_enable(side->stream, EV_READ);
    }
}

struct error *port_forward_new(struct event_base *loop, int netns_fd, uint16_t port, port_forward_target_fn *target,
                               void *context, struct port_forward **ret)
{
    struct ip_port address = ip_port_of(ip_addr_loopback(AF_INET), port);
    int fd = -1;
    TRY(netns_enter(netns_fd));
    struct error *error = listen_tcp_on(&address, &fd);
    netns_leave();
    TRY(error);
    struct port_forward *forward = *ret = NEW(struct port_forward);
    *forward = (struct port_forward){.port = port, .target = target, .context = context};
    list_init(&forward->relays);
    forward->listener = listener_new(loop, fd, on_connection, forward);
    return NULL;
}

void port_forward_free(struct port_forward *forward)
{
    if (!forward)
        return;
    LIST_FOR_EACH (struct relay, relay, &forward->relays, link)
        relay_free(relay);
    evconnlistener_free(forward->listener);
    free(forward);
}
