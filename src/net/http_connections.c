#include "net/http_connections.h"

#include "base/clock.h"
#include "base/list.h"
#include "net/loop.h"
#include "net/socket.h"
#include "net/tls/context.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>

enum {
    MAX_CONNECTIONS = 256,
    MAX_HEADER_BYTES = 32 * KIB,
    /* Once all connections together have brought this much, only small requests get through. */
    MAX_RECEIVED_BYTES = 32 * MIB,
    SMALL_REQUEST_BYTES = 128 * KIB,
    REQUEST_TIMEOUT_MS = SECONDS(10),
    REPLY_TIMEOUT_MS = SECONDS(60),
};

struct http_connections {
    struct event_base *loop;
    size_t max_body_bytes;
    struct list list; /* Oldest first. */
    size_t count;
    size_t received_bytes;
    SSL_CTX *tls; /* NULL for plain HTTP. */
};

struct http_connection {
    struct list link;
    struct http_connections *all;
    struct bufferevent *stream;
    struct event *opened;
    struct evhttp_connection *inner; /* NULL until `opened` has run. Until then, a reference to `stream` is held. */
    struct timer *deadline;
    size_t received_bytes;
    struct http_claim *claim; /* While a route has its request. */
};

static void connection_forget(struct http_connection *connection)
{
    if (connection->claim)
        connection->claim->connection = NULL;
    if (!connection->inner)
        bufferevent_decref(connection->stream);
    list_remove(&connection->link);
    connection->all->count--;
    connection->all->received_bytes -= connection->received_bytes;
    event_free(connection->opened);
    timer_free(connection->deadline);
    free(connection);
}

static void on_input(struct evbuffer *input UNUSED, const struct evbuffer_cb_info *change, void *context)
{
    struct http_connection *connection = context;
    connection->received_bytes += change->n_added;
    connection->all->received_bytes += change->n_added;
    if (change->n_added > 0 && connection->all->received_bytes > MAX_RECEIVED_BYTES &&
        connection->received_bytes > SMALL_REQUEST_BYTES && !connection->claim) {
        bufferevent_disable(connection->stream, EV_READ);
        timer_start(connection->deadline, 0);
    }
}

static void on_connection_closed(struct evhttp_connection *inner UNUSED, void *context)
{
    struct http_connection *connection = context;
    evbuffer_remove_cb(bufferevent_get_input(connection->stream), on_input, connection);
    connection_forget(connection);
}

static void connection_close(void *context)
{
    struct http_connection *connection = context;
    evhttp_connection_free(connection->inner);
}

/* The oldest that no route is working on goes, so that idle clients cannot keep a probe out. */
static void make_room(struct http_connections *all)
{
    LIST_FOR_EACH (struct http_connection, connection, &all->list, link) {
        if (connection->inner && !connection->claim) {
            connection_close(connection);
            return;
        }
    }
}

/* libevent 2.1 does not announce a new connection. It does make it the argument of its stream's callbacks, and this
 * runs before the loop next polls, so before any input. There is no argument if evhttp could not watch the socket,
 * and has given it up. */
static void on_connection_opened(evutil_socket_t fd UNUSED, short what UNUSED, void *context)
{
    struct http_connection *connection = context;
    void *inner;
    bufferevent_getcb(connection->stream, NULL, NULL, NULL, &inner);
    if (!inner) {
        connection_forget(connection);
        return;
    }
    connection->inner = inner;
    bufferevent_decref(connection->stream);
    evhttp_connection_set_closecb(connection->inner, on_connection_closed, connection);
    evbuffer_add_cb(bufferevent_get_input(connection->stream), on_input, connection);
    timer_start(connection->deadline, REQUEST_TIMEOUT_MS);
    if (connection->all->count > MAX_CONNECTIONS)
        make_room(connection->all);
}

static struct bufferevent *stream_new(const struct http_connections *all)
{
    if (!all->tls)
        return bufferevent_socket_new(all->loop, -1, 0);
    return bufferevent_openssl_socket_new(all->loop, -1, tls_server_new_for_http1(all->tls), BUFFEREVENT_SSL_ACCEPTING,
                                          BEV_OPT_CLOSE_ON_FREE);
}

static struct bufferevent *on_stream_needed(struct event_base *loop, void *context)
{
    struct http_connections *all = context;
    struct http_connection *connection = NEW(struct http_connection);
    *connection = (struct http_connection){
        .all = all,
        .stream = must_allocate(stream_new(all)),
        .opened = must_allocate(event_new(loop, -1, 0, on_connection_opened, connection)),
        .deadline = timer_new(loop, connection_close, connection),
    };
    /* evhttp would buffer a chunk's size line without end. */
    bufferevent_setwatermark(connection->stream, EV_READ, 0, all->max_body_bytes + 2 * MAX_HEADER_BYTES);
    bufferevent_incref(connection->stream);
    list_append(&all->list, &connection->link);
    all->count++;
    event_active(connection->opened, 0, 0);
    return connection->stream;
}

struct http_connections *http_connections_new(struct event_base *loop, struct evhttp *http, size_t max_body_bytes)
{
    struct http_connections *all = NEW(struct http_connections);
    *all = (struct http_connections){.loop = loop, .max_body_bytes = max_body_bytes};
    list_init(&all->list);
    evhttp_set_max_headers_size(http, MAX_HEADER_BYTES);
    evhttp_set_max_body_size(http, (ev_ssize_t)max_body_bytes);
    evhttp_set_bevcb(http, on_stream_needed, all);
    return all;
}

void http_connections_free(struct http_connections *all)
{
    LIST_FOR_EACH (struct http_connection, connection, &all->list, link)
        connection_forget(connection);
    SSL_CTX_free(all->tls);
    free(all);
}

void http_connections_set_tls(struct http_connections *all, SSL_CTX *tls)
{
    SSL_CTX_up_ref(tls);
    SSL_CTX_free(all->tls);
    all->tls = tls;
}

void http_claim_begin(struct http_claim *claim, struct http_connections *all, struct evhttp_request *request)
{
    LIST_FOR_EACH (struct http_connection, connection, &all->list, link) {
        if (connection->inner == evhttp_request_get_connection(request)) {
            *claim = (struct http_claim){connection, socket_peer_address(bufferevent_getfd(connection->stream))};
            connection->claim = claim;
            timer_stop(connection->deadline);
        }
    }
}

void http_claim_end(struct http_claim *claim)
{
    struct http_connection *connection = TAKE_PTR(claim->connection);
    if (!connection)
        return;
    connection->claim = NULL;
    timer_start(connection->deadline, REPLY_TIMEOUT_MS);
}
