#include "kube/api/client.h"

#include "base/clock.h"
#include "base/environment.h"
#include "base/list.h"
#include "base/log.h"
#include "base/random.h"
#include "kube/api/access/credentials.h"
#include "kube/api/refusal.h"
#include "net/http2/client.h"
#include "net/loop.h"

enum {
    MAX_REFUSAL_BYTES = 64 * KIB,
    MAX_ATTEMPTS = 10,
    DEFAULT_RETRY_AFTER_S = 1,
    MAX_RETRY_AFTER_S = 60,
};

struct api_client {
    struct event_base *loop;
    struct api_access access;
    struct credentials *credentials;
    struct http2_client *http;
    struct list awaiting_credentials;
};

struct api_request {
    struct api_client *client;
    struct list link;
    struct api_request_options options; /* Without the body, and with the next as its path. */
    char *path;
    struct blob *body;
    const struct api_handler *handler;
    void *context;

    struct timer *retry, *deadline;
    int64_t deadline_ms;
    unsigned attempts;
    bool was_unauthorized, was_cut_off;

    /* Of one attempt. */
    struct http2_stream *stream;
    uint64_t credentials_version;
    int status;
    int64_t retry_after_ms;
    struct splitter splitter;
    json_t *answer;
    struct buffer refusal;
};

static bool is_success(int status)
{
    return status >= 200 && status < 300;
}

static void end_attempt(struct api_request *request)
{
    http2_stream_release(TAKE_PTR(request->stream));
    splitter_done(&request->splitter);
    json_decref(TAKE_PTR(request->answer));
    buffer_done(&request->refusal);
    request->status = 0;
    request->retry_after_ms = 0;
}

void api_request_cancel(struct api_request *request)
{
    if (!request)
        return;
    end_attempt(request);
    list_remove(&request->link);
    timer_free(request->retry);
    timer_free(request->deadline);
    blob_unref(request->body);
    free(request->path);
    free(request);
}

/* Takes `error`, which may be NULL. */
static void finish(struct api_request *request, struct error *error)
{
    AUTO_JSON json_t *body = TAKE_PTR(request->answer);
    const struct api_result result = {error, request->status, body, request->retry_after_ms};
    const struct api_handler *handler = request->handler;
    void *context = request->context;
    api_request_cancel(request);
    handler->done(context, &result);
    error_free(error);
}

/* The cause's own code would mislead: a missing token file is not a missing object. */
static struct error *local_failure(const struct error *cause)
{
    return error_new(cause->code == ETIMEDOUT ? ETIMEDOUT : EIO, "%s", cause->text);
}

static void set_deadline(struct api_request *request, int64_t limit_ms)
{
    request->deadline_ms = clock_monotonic_ms() + limit_ms;
    timer_start(request->deadline, limit_ms);
}

/* Spread, so that the clients which were turned away together do not return together. */
static int64_t read_retry_after_ms(const struct http2_stream *stream, int status)
{
    const char *header = http2_stream_header(stream, "retry-after");
    if (status != 429 && (status < 500 || !header))
        return 0;
    uint64_t seconds = DEFAULT_RETRY_AFTER_S;
    slice_parse_uint(slice_of_text(header), UINT32_MAX, &seconds);
    int64_t delay_ms = SECONDS(min_size(seconds, MAX_RETRY_AFTER_S));
    return delay_ms + 1 + (int64_t)random_below((uint64_t)delay_ms / 4 + 50);
}

static void on_response(void *context, int status)
{
    struct api_request *request = context;
    request->status = status;
    request->retry_after_ms = read_retry_after_ms(request->stream, status);
    if (!is_success(status))
        return;
    set_deadline(request, request->options.body_limit_ms);
    if (request->handler->accepted)
        request->handler->accepted(request->context);
}

static void on_data(void *context, struct slice data)
{
    struct api_request *request = context;
    if (!is_success(request->status)) {
        buffer_add(&request->refusal, slice_take_at_most(&data, MAX_REFUSAL_BYTES - request->refusal.len));
        return;
    }
    if (request->handler->text)
        request->handler->text(request->context, slice_take_at_most(&data, data.len));
    while (data.len > 0) {
        struct piece piece;
        struct error *error = splitter_take(&request->splitter, &data, &piece);
        AUTO_JSON json_t *value = piece.value;
        if (error) {
            finish(request, error);
            return;
        }
        if (value && !piece.is_item && request->options.shape != BODY_EVENTS) {
            json_decref(request->answer);
            request->answer = TAKE_PTR(value);
        } else if (value && !request->handler->piece(request->context, value)) {
            api_request_cancel(request);
            return;
        }
    }
}

static bool retry_in(struct api_request *request, int64_t delay_ms)
{
    if (request->attempts >= MAX_ATTEMPTS || clock_monotonic_ms() + delay_ms >= request->deadline_ms)
        return false;
    end_attempt(request);
    timer_start(request->retry, delay_ms);
    return true;
}

static bool first_time(bool *happened)
{
    bool first = !*happened;
    *happened = true;
    return first;
}

static void on_refused(struct api_request *request)
{
    if (request->status == 401) {
        credentials_refused(request->client->credentials, request->credentials_version);
        if (first_time(&request->was_unauthorized) && retry_in(request, 0))
            return;
    }
    if (request->retry_after_ms > 0 && retry_in(request, request->retry_after_ms))
        return;
    error_free(json_parse(buffer_slice(&request->refusal), &request->answer));
    finish(request, api_refusal(request->status, request->answer, buffer_slice(&request->refusal)));
}

static void on_closed(void *context, const struct error *error)
{
    struct api_request *request = context;
    request->stream = NULL;
    if (request->status != 0 && !is_success(request->status)) {
        on_refused(request);
    } else if (error) {
        /* A server that is leaving, or shedding connections, cuts off the requests that cross its GOAWAY. */
        bool may_repeat = request->status == 0 && request->options.is_repeatable && error->code == ECONNRESET;
        if (!may_repeat || !first_time(&request->was_cut_off) || !retry_in(request, 0))
            finish(request, local_failure(error));
    } else if (!splitter_is_between_values(&request->splitter)) {
        finish(request, error_new(EIO, "the answer was cut short"));
    } else if (!request->answer && request->options.shape != BODY_EVENTS) {
        finish(request, error_new(EBADMSG, "the answer is empty"));
    } else {
        finish(request, NULL);
    }
}

static void on_deadline(void *context)
{
    struct api_request *request = context;
    /* Behind a load balancer, a new connection may reach a server that is well. */
    http2_client_retire_connection(request->client->http);
    finish(request,
           error_new(ETIMEDOUT, "the API server did not %s in time", request->status ? "finish its answer" : "answer"));
}

static void send_attempt(struct api_request *request)
{
    static const struct http2_stream_handler handler = {
        .on_response = on_response, .on_data = on_data, .on_closed = on_closed};
    struct api_client *client = request->client;
    AUTO_VECTOR VECTOR(struct http2_header) headers = {0};
    VECTOR_PUSH(&headers, (struct http2_header){"accept", "application/json"});
    VECTOR_PUSH(&headers, (struct http2_header){"user-agent", "lateen/" LATEEN_VERSION});
    if (request->body)
        VECTOR_PUSH(&headers, (struct http2_header){"content-type", request->options.content_type});
    if (*credentials_authorization(client->credentials))
        VECTOR_PUSH(&headers, (struct http2_header){"authorization", credentials_authorization(client->credentials)});
    VECTOR_FOR_EACH (header, &client->access.headers)
        VECTOR_PUSH(&headers, *header);

    log_debug("store", "%s %s", request->options.method, request->path);
    if (!timer_is_running(request->deadline))
        set_deadline(request, request->options.answer_limit_ms);
    request->attempts++;
    request->credentials_version = credentials_version(client->credentials);
    const struct http2_request message = {
        request->options.method, request->path, {headers.items, headers.len}, request->body != NULL};
    request->stream = http2_client_request(client->http, &message, &handler, request);
    if (request->body) {
        http2_stream_send(request->stream, request->body);
        http2_stream_finish(request->stream, (struct http2_headers){0});
    }
}

static void attempt(void *context)
{
    struct api_request *request = context;
    if (credentials_prepare(request->client->credentials)) {
        send_attempt(request);
    } else {
        timer_stop(request->deadline);
        list_append(&request->client->awaiting_credentials, &request->link);
    }
}

static void on_credentials(void *context, const struct error *error)
{
    struct api_client *client = context;
    if (!error)
        http2_client_set_identity(client->http, credentials_identity(client->credentials));
    struct list due;
    list_init(&due);
    list_move_all(&due, &client->awaiting_credentials);
    for (struct list *link; (link = list_pop(&due));) {
        struct api_request *request = CONTAINER_OF(link, struct api_request, link);
        if (error)
            finish(request, local_failure(error));
        else
            send_attempt(request);
    }
}

struct api_request *api_request_start(struct api_client *client, const struct api_request_options *options,
                                      const struct api_handler *handler, void *context)
{
    struct api_request *request = NEW(struct api_request);
    *request = (struct api_request){
        .client = client,
        .options = *options,
        .path = xasprintf("%s%s", client->access.server.path, options->path),
        .handler = handler,
        .context = context,
        .retry = timer_new(client->loop, attempt, request),
        .deadline = timer_new(client->loop, on_deadline, request),
        .splitter.shape = options->shape,
    };
    request->options.path = request->path;
    request->options.body = NULL;
    list_init(&request->link);
    if (options->body) {
        AUTO_SECRET_BUFFER struct buffer text = {0};
        json_add_to_buffer(&text, options->body, JSON_COMPACT);
        request->body = blob_new(buffer_slice(&text));
    }
    attempt(request);
    return request;
}

struct error *api_client_open(struct event_base *loop, struct api_access *access, bool may_prompt,
                              struct api_client **ret)
{
    uint32_t ping_after_s = 0;
    TRY(environment_uint("HTTP2_READ_IDLE_TIMEOUT_SECONDS", 0, 3600, &ping_after_s)); /* As in client-go. */
    const struct http2_client_options options = {
        .host = access->server.host,
        .port = access->server.port,
        .expected_host = access->expected_host,
        .roots_file = access->roots.file,
        .roots_pem = access->roots.text,
        .ping_after_ms = SECONDS(ping_after_s),
        .trusts_anyone = access->trusts_anyone,
        .proxy = access->proxy,
    };
    struct api_client *client = NEW(struct api_client);
    *client = (struct api_client){.loop = loop, .access = *access, .http = http2_client_new(loop, &options)};
    *access = (struct api_access){0};
    client->credentials = credentials_new(loop, &client->access, may_prompt, on_credentials, client);
    list_init(&client->awaiting_credentials);
    *ret = client;
    return NULL;
}

const struct api_access *api_client_access(const struct api_client *client)
{
    return &client->access;
}

const struct credentials *api_client_credentials(const struct api_client *client)
{
    return client->credentials;
}

void api_client_free(struct api_client *client)
{
    http2_client_free(client->http);
    credentials_free(client->credentials);
    api_access_done(&client->access);
    free(client);
}
