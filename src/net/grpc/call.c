#include "net/grpc/private.h"

#include "base/text.h"

#include <event2/http.h>

enum {
    PREFIX_BYTES = 5, /* A flag for compression, and the length. */
    DEFAULT_MAX_MESSAGE_BYTES = 4 * MIB,
    MAX_STATUS_MESSAGE_BYTES = 1024,
};

const char *grpc_code_name(enum grpc_code code)
{
    static const char *const names[] = {
        "OK",        "CANCELLED",       "UNKNOWN",           "INVALID_ARGUMENT",   "DEADLINE_EXCEEDED",
        "NOT_FOUND", "ALREADY_EXISTS",  "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION",
        "ABORTED",   "OUT_OF_RANGE",    "UNIMPLEMENTED",     "INTERNAL",           "UNAVAILABLE",
        "DATA_LOSS", "UNAUTHENTICATED",
    };
    return (size_t)code < ARRAY_LEN(names) ? names[code] : "UNKNOWN";
}

static void free_if_over(struct grpc_call *call)
{
    if (!call->is_over || call->is_delivering)
        return;
    timer_free(call->resume);
    timer_free(call->deadline);
    buffer_done(&call->input);
    buffer_done(&call->unary.reply);
    free(call->message);
    free(call);
}

static void add_percent_encoded(struct buffer *out, const char *message)
{
    struct slice rest = slice_of_text(message), text = slice_trim(slice_take_at_most(&rest, MAX_STATUS_MESSAGE_BYTES));
    for (uint8_t byte; slice_take_u8(&text, &byte);) {
        if (byte < ' ' || byte > '~' || byte == '%')
            buffer_printf(out, "%%%02X", byte);
        else
            buffer_add_byte(out, byte);
    }
}

static void send_status(struct grpc_call *call, enum grpc_code code, const char *message)
{
    AUTO_FREE char *number = xasprintf("%d", (int)code);
    AUTO_BUFFER struct buffer text = {0};
    add_percent_encoded(&text, message);
    enum { OF_RESPONSE = 2 }; /* The rest are the trailers. */
    const struct http2_header all[] = {
        {":status", "200"},
        {"content-type", "application/grpc"},
        {"grpc-status", number},
        {"grpc-message", buffer_text(&text)},
    };
    size_t count = ARRAY_LEN(all) - (text.len == 0);
    if (call->responded)
        http2_stream_finish(call->stream, (struct http2_headers){&all[OF_RESPONSE], count - OF_RESPONSE});
    else
        http2_stream_respond(call->stream, (struct http2_headers){all, count}, true);
}

void grpc_call_cancel(struct grpc_call *call)
{
    if (!call)
        return;
    http2_stream_release(TAKE_PTR(call->stream));
    call->is_over = true;
    free_if_over(call);
}

void grpc_call_finish(struct grpc_call *call, enum grpc_code code, const char *message)
{
    if (call->stream)
        send_status(call, code, message);
    grpc_call_cancel(call);
}

/* Ends the call on behalf of its user, who is told. */
static void end(struct grpc_call *call, enum grpc_code code, const char *message)
{
    bool was_delivering = call->is_delivering;
    call->is_delivering = true;
    if (call->is_server)
        grpc_call_finish(call, code, message);
    else
        grpc_call_cancel(call);
    call->handler->on_end(call->context, &(struct grpc_status){code, message ? message : "", call->opened});
    call->is_delivering = was_delivering;
    free_if_over(call);
}

/* Says whether a message was taken from `in`. */
static bool deliver_one(struct grpc_call *call, struct slice *in)
{
    struct slice rest = *in, message;
    uint8_t compressed;
    uint32_t len;
    if (!slice_take_u8(&rest, &compressed) || !slice_take_be32(&rest, &len))
        return false;
    if (compressed) {
        end(call, call->is_server ? GRPC_UNIMPLEMENTED : GRPC_INTERNAL, "compression is not supported");
        return false;
    }
    if (len > call->max_message_bytes) {
        AUTO_FREE char *text =
            xasprintf("a message of %u bytes is over the limit of %zu", len, call->max_message_bytes);
        end(call, GRPC_RESOURCE_EXHAUSTED, text);
        return false;
    }
    if (!slice_take(&rest, len, &message))
        return false;
    *in = rest;
    call->handler->on_message(call->context, message);
    return true;
}

static void deliver_finish(struct grpc_call *call)
{
    call->peer_finished = false;
    if (call->input.len > 0 && call->code == GRPC_OK)
        end(call, GRPC_INTERNAL, "the stream ended inside a message");
    else if (!call->is_server)
        end(call, call->code, call->message);
    else if (call->handler->on_client_finished)
        call->handler->on_client_finished(call->context);
}

static void deliver(void *context)
{
    struct grpc_call *call = context;
    struct slice rest = buffer_slice(&call->input);
    call->is_delivering = true;
    while (!call->is_over && !call->is_paused && deliver_one(call, &rest)) {
    }
    if (rest.len == 0)
        buffer_done(&call->input);
    else if (rest.len < call->input.len)
        buffer_drop_front(&call->input, call->input.len - rest.len);
    if (!call->is_over && !call->is_paused && call->peer_finished)
        deliver_finish(call);
    call->is_delivering = false;
    free_if_over(call);
}

/* The table is in gRPC's "HTTP to gRPC Status Code Mapping". */
static enum grpc_code code_of_http_status(int status)
{
    switch (status) {
    case 400:
        return GRPC_INTERNAL;
    case 401:
        return GRPC_UNAUTHENTICATED;
    case 403:
        return GRPC_PERMISSION_DENIED;
    case 404:
        return GRPC_UNIMPLEMENTED;
    case 429:
    case 502:
    case 503:
    case 504:
        return GRPC_UNAVAILABLE;
    default:
        return GRPC_UNKNOWN;
    }
}

static void on_response(void *context, int status)
{
    struct grpc_call *call = context;
    call->opened = true;
    if (http2_stream_header(call->stream, "grpc-status") || (status == 200 && grpc_is_content_type(call->stream)))
        return;
    AUTO_FREE char *text = xasprintf("the server answered with HTTP status %d, and not with gRPC", status);
    end(call, code_of_http_status(status), text);
}

static void on_data(void *context, struct slice data)
{
    struct grpc_call *call = context;
    buffer_add(&call->input, data);
    deliver(call);
}

static void read_status(struct grpc_call *call)
{
    uint64_t code;
    if (!slice_parse_uint(slice_of_text(http2_stream_header(call->stream, "grpc-status")), UINT32_MAX, &code)) {
        call->code = GRPC_UNKNOWN;
        call->message = xstrdup("the server ended the call without a status");
        return;
    }
    call->code = code <= GRPC_UNAUTHENTICATED ? (enum grpc_code)code : GRPC_UNKNOWN;
    call->message =
        must_allocate(evhttp_uridecode(text_or(http2_stream_header(call->stream, "grpc-message"), ""), false, NULL));
}

static void on_peer_finished(void *context)
{
    struct grpc_call *call = context;
    call->peer_finished = true;
    if (!call->is_server)
        read_status(call);
    deliver(call);
}

static void on_drained(void *context)
{
    struct grpc_call *call = context;
    if (call->handler->on_drained)
        call->handler->on_drained(call->context);
}

static void on_closed(void *context, const struct error *error)
{
    struct grpc_call *call = context;
    call->stream = NULL;
    if (!call->is_server && call->peer_finished)
        return; /* The call is paused, with its status waiting. */
    end(call, !error || error->code == ECANCELED ? GRPC_CANCELLED : GRPC_UNAVAILABLE, error ? error->text : "");
}

const struct http2_stream_handler grpc_stream_handler = {
    .on_response = on_response,
    .on_data = on_data,
    .on_peer_finished = on_peer_finished,
    .on_drained = on_drained,
    .on_closed = on_closed,
};

static void on_deadline(void *context)
{
    end(context, GRPC_DEADLINE_EXCEEDED, "the call timed out");
}

struct grpc_call *grpc_call_new(struct event_base *loop, size_t max_message_bytes)
{
    struct grpc_call *call = NEW(struct grpc_call);
    call->max_message_bytes = max_message_bytes ? max_message_bytes : DEFAULT_MAX_MESSAGE_BYTES;
    call->resume = timer_new(loop, deliver, call);
    call->deadline = timer_new(loop, on_deadline, call);
    return call;
}

bool grpc_is_content_type(const struct http2_stream *stream)
{
    struct slice type = slice_of_text(http2_stream_header(stream, "content-type"));
    return slice_take_prefix(&type, "application/grpc") &&
           (type.len == 0 || slice_starts_with(type, "+") || slice_starts_with(type, ";"));
}

void grpc_call_attach(struct grpc_call *call, const struct grpc_handler *handler, void *context)
{
    call->handler = handler;
    call->context = context;
}

void grpc_call_set_timeout(struct grpc_call *call, int64_t timeout_ms)
{
    if (timeout_ms > 0)
        timer_start(call->deadline, timeout_ms);
    else
        timer_stop(call->deadline);
}

void grpc_call_send_pieces(struct grpc_call *call, struct blob *const *pieces, size_t count)
{
    if (!call->stream)
        return;
    if (call->is_server && !call->responded) {
        call->responded = true;
        http2_stream_respond(call->stream, HTTP2_HEADERS({":status", "200"}, {"content-type", "application/grpc"}),
                             false);
    }
    size_t len = 0;
    for (size_t i = 0; i < count; i++)
        len += blob_slice(pieces[i]).len;
    uint8_t bytes[PREFIX_BYTES];
    store_be(bytes, sizeof(bytes), (uint32_t)len);
    AUTO(blob_unref) struct blob *prefix = blob_new(slice_of(bytes, sizeof(bytes)));
    http2_stream_send(call->stream, prefix);
    for (size_t i = 0; i < count; i++)
        http2_stream_send(call->stream, pieces[i]);
}

void grpc_call_send(struct grpc_call *call, struct slice message)
{
    AUTO(blob_unref) struct blob *piece = blob_new(message);
    grpc_call_send_pieces(call, &piece, 1);
}

size_t grpc_call_queued_bytes(const struct grpc_call *call)
{
    return call->stream ? http2_stream_queued_bytes(call->stream) : 0;
}

void grpc_call_set_paused(struct grpc_call *call, bool paused)
{
    if (call->is_paused && !paused)
        timer_start(call->resume, 0);
    call->is_paused = paused;
    if (call->stream)
        http2_stream_set_paused(call->stream, paused);
}

const struct http2_stream *grpc_call_stream(const struct grpc_call *call)
{
    return call->stream;
}
