#include "net/http2/connection.h"

#include "base/clock.h"
#include "net/socket.h"
#include "net/tls/socket.h"

#include <unistd.h>

enum {
    TLS_RECORD_BYTES = 16 * KIB,
    /* Each way, after which the loop's other connections get their turn. */
    RECORDS_PER_PASS = 16,
    /* Replies to a peer that sends and does not read. */
    MAX_QUEUED_FRAMES = 10000,
};

void http2_connection_note_violation(struct http2_connection *connection)
{
    if (connection->options->violations && !connection->has_violated)
        (*connection->options->violations)++;
    connection->has_violated = true;
}

static void note_failure(struct http2_connection *connection, struct error *error)
{
    if (connection->failure)
        error_free(error);
    else
        connection->failure = error;
}

static struct error *explain_plain(int result)
{
    if (result == 0)
        return error_new(ECONNRESET, "the peer closed the connection");
    return errno == EAGAIN ? NULL : error_from_errno(errno, "TCP");
}

static struct error *wait_or_fail(struct http2_connection *connection, int result, short wait)
{
    TRY(connection->tls ? tls_socket_explain(connection->tls, result, &wait) : explain_plain(result));
    if (wait == EV_WRITE)
        event_add(connection->writable, NULL);
    return NULL;
}

struct error *http2_connection_take(struct http2_connection *connection, struct slice bytes)
{
    connection->last_heard_ms = clock_monotonic_ms();
    connection->ping_is_unanswered = false;
    if (connection->options->is_server)
        http2_budget_charge(&connection->budget, bytes, connection->last_heard_ms);
    ssize_t result = nghttp2_session_mem_recv(connection->session, bytes.data, bytes.len);
    const char *fault = NULL;
    if (result < 0)
        fault = nghttp2_strerror((int)result);
    else if (http2_budget_is_spent(&connection->budget))
        fault = "a flood of frames that carry no data";
    else if (nghttp2_session_get_outbound_queue_size(connection->session) > MAX_QUEUED_FRAMES)
        fault = "the peer sends requests and does not read the answers";
    if (!fault)
        return NULL;
    http2_connection_note_violation(connection);
    return error_new(EPROTO, "HTTP/2: %s", fault);
}

/* With read-ahead a short message costs one system call, but the socket's event does not tell of what OpenSSL holds. */
static struct error *receive(struct http2_connection *connection)
{
    connection->has_unread = false;
    for (int i = 0; i < RECORDS_PER_PASS; i++) {
        uint8_t record[TLS_RECORD_BYTES];
        tls_socket_begin();
        int len = connection->tls ? SSL_read(connection->tls, record, sizeof(record))
                                  : (int)recv(event_get_fd(connection->readable), record, sizeof(record), 0);
        if (len <= 0)
            return wait_or_fail(connection, len, EV_READ);
        TRY(http2_connection_take(connection, slice_of(record, (size_t)len)));
        if (!connection->tls || !SSL_has_pending(connection->tls))
            return NULL;
    }
    connection->has_unread = true;
    return NULL;
}

static struct error *fill_output(struct http2_connection *connection)
{
    while (connection->output.len < TLS_RECORD_BYTES) {
        const uint8_t *frame;
        ssize_t len = nghttp2_session_mem_send(connection->session, &frame);
        if (len <= 0)
            return len == 0 ? NULL : error_new(EPROTO, "HTTP/2: %s", nghttp2_strerror((int)len));
        buffer_add(&connection->output, slice_of(frame, (size_t)len));
    }
    return NULL;
}

/* Frames are taken from the session only as the socket accepts them, which is what holds senders back. */
static struct error *transmit(struct http2_connection *connection)
{
    struct buffer *output = &connection->output;
    for (int i = 0; i < RECORDS_PER_PASS; i++) {
        TRY(fill_output(connection));
        if (output->len == 0) {
            buffer_done(output);
            return NULL;
        }
        tls_socket_begin();
        int written = connection->tls ? SSL_write(connection->tls, output->data, (int)output->len)
                                      : (int)send(event_get_fd(connection->writable), output->data, output->len, 0);
        if (written <= 0)
            return wait_or_fail(connection, written, EV_WRITE);
        buffer_drop_front(output, (size_t)written);
    }
    event_add(connection->writable, NULL);
    return NULL;
}

static void tell_streams(struct http2_connection *connection)
{
    struct list *news = &connection->streams_with_news;
    while (!list_is_empty(news))
        http2_stream_tell(CONTAINER_OF(news->next, struct http2_stream, news_link));
}

static void destroy(struct http2_connection *connection)
{
    connection->is_running = true;
    nghttp2_session_del(TAKE_PTR(connection->session));
    LIST_FOR_EACH (struct http2_stream, stream, &connection->streams, link) {
        if (stream->is_in_session)
            http2_stream_leave_session(stream, error_new(connection->failure->code, "%s", connection->failure->text));
    }
    tell_streams(connection);
    if (connection->owner)
        connection->options->on_closed(connection->owner);

    if (connection->readable) {
        int fd = event_get_fd(connection->readable);
        event_free(connection->readable);
        event_free(connection->writable);
        if (connection->tls)
            SSL_free(connection->tls);
        else
            close(fd);
    }
    timer_free(connection->wake);
    timer_free(connection->header_deadline);
    timer_free(connection->idle_deadline);
    timer_free(connection->liveness);
    buffer_done(&connection->output);
    error_free(connection->failure);
    free(connection);
}

/* Sends what is queued and then GOAWAY, as far as the socket takes them now. */
static void say_goodbye(struct http2_connection *connection, struct error *reason)
{
    if (connection->readable && !connection->failure) {
        note_failure(connection, transmit(connection));
        nghttp2_session_terminate_session(connection->session, NGHTTP2_NO_ERROR);
        if (!connection->failure)
            error_free(transmit(connection));
    }
    note_failure(connection, reason);
}

static void run(struct http2_connection *connection, bool may_read)
{
    connection->is_running = true;
    if (may_read && !connection->failure)
        note_failure(connection, receive(connection));
    tell_streams(connection);
    timer_stop(connection->wake);
    if (connection->readable && !connection->failure)
        note_failure(connection, transmit(connection));
    /* Senders hear at once that their bytes have gone. Only what they then queue costs another pass. */
    connection->wants_pass = connection->has_unread;
    tell_streams(connection);
    connection->is_running = false;
    if (connection->wants_pass)
        http2_connection_wake(connection);

    if (connection->is_retired && connection->used_stream_count == 0)
        say_goodbye(connection, error_new(ECONNABORTED, "the connection was retired"));
    else if (connection->output.len == 0 && !nghttp2_session_want_read(connection->session) &&
             !nghttp2_session_want_write(connection->session))
        note_failure(connection, error_new(ECONNRESET, "the HTTP/2 connection was ended with GOAWAY"));
    if (connection->failure)
        destroy(connection);
}

static void on_socket(evutil_socket_t fd UNUSED, short what UNUSED, void *context)
{
    /* Even when it is only writable, because a read may have been waiting for that. */
    run(context, true);
}

static void on_wake(void *context)
{
    struct http2_connection *connection = context;
    run(connection, connection->has_unread);
}

static void on_headers_late(void *context)
{
    http2_connection_note_violation(context);
    http2_connection_fail(context, error_new(ETIMEDOUT, "the peer took too long over a header block"));
}

static void on_idle(void *context)
{
    http2_connection_retire(context);
}

static void on_liveness_due(void *context)
{
    struct http2_connection *connection = context;
    int64_t interval_ms = connection->options->ping_after_ms;
    int64_t silent_ms = clock_monotonic_ms() - connection->last_heard_ms;
    if (connection->ping_is_unanswered) {
        http2_connection_fail(connection, error_new(ETIMEDOUT, "the peer does not answer pings"));
    } else if (silent_ms < interval_ms) {
        timer_start(connection->liveness, interval_ms - silent_ms);
    } else {
        nghttp2_submit_ping(connection->session, NGHTTP2_FLAG_NONE, NULL);
        connection->ping_is_unanswered = true;
        timer_start(connection->liveness, interval_ms / 3);
        http2_connection_wake(connection);
    }
}

static void start_idle_deadline(struct http2_connection *connection)
{
    if (connection->options->idle_timeout_ms > 0)
        timer_start(connection->idle_deadline, connection->options->idle_timeout_ms);
}

struct http2_connection *http2_connection_new(struct event_base *loop, const struct http2_connection_options *options,
                                              void *owner)
{
    struct http2_connection *connection = NEW(struct http2_connection);
    *connection = (struct http2_connection){
        .loop = loop,
        .options = options,
        .owner = owner,
        .budget = http2_budget_new(),
        .wake = timer_new(loop, on_wake, connection),
        .header_deadline = timer_new(loop, on_headers_late, connection),
        .idle_deadline = timer_new(loop, on_idle, connection),
        .liveness = timer_new(loop, on_liveness_due, connection),
    };
    list_init(&connection->streams);
    list_init(&connection->streams_with_news);
    connection->session = http2_session_new(connection);
    start_idle_deadline(connection);
    return connection;
}

void http2_connection_start(struct http2_connection *connection, SSL *tls)
{
    connection->tls = tls;
    SSL_set_read_ahead(tls, true);
    http2_connection_start_on(connection, SSL_get_fd(tls));
}

void http2_connection_start_on(struct http2_connection *connection, int fd)
{
    connection->peer = socket_peer_address(fd);
    connection->readable = must_allocate(event_new(connection->loop, fd, EV_READ | EV_PERSIST, on_socket, connection));
    connection->writable = must_allocate(event_new(connection->loop, fd, EV_WRITE, on_socket, connection));
    event_add(connection->readable, NULL);
    connection->last_heard_ms = clock_monotonic_ms();
    timer_start(connection->liveness, connection->options->ping_after_ms);
    http2_connection_wake(connection);
}

void http2_connection_wake(struct http2_connection *connection)
{
    if (connection->is_running)
        connection->wants_pass = true;
    else if (!timer_is_running(connection->wake))
        timer_start(connection->wake, 0);
}

void http2_connection_fail(struct http2_connection *connection, struct error *error)
{
    note_failure(connection, error);
    http2_connection_wake(connection);
}

void http2_connection_close(struct http2_connection *connection)
{
    connection->owner = NULL;
    say_goodbye(connection, error_new(ESHUTDOWN, "the connection was closed on this side"));
    if (!connection->is_running)
        destroy(connection);
}

void http2_connection_retire(struct http2_connection *connection)
{
    connection->is_retired = true;
    http2_connection_wake(connection);
}

void http2_connection_count_user(struct http2_connection *connection, int change)
{
    bool was_idle = connection->used_stream_count == 0;
    connection->used_stream_count += (size_t)change;
    bool idle = connection->used_stream_count == 0;
    if (idle == was_idle)
        return;
    if (idle)
        start_idle_deadline(connection);
    else
        timer_stop(connection->idle_deadline);
    if (connection->owner && connection->options->on_idle_changed)
        connection->options->on_idle_changed(connection->owner, idle);
}
