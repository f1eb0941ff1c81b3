#include "kube/api/forward/forward.h"

#include "base/base64.h"
#include "base/clock.h"
#include "base/random.h"
#include "kube/api/access/credentials.h"
#include "kube/api/forward/conversation.h"
#include "net/loop.h"
#include "net/tls/dial.h"

#define SILENCE_LIMIT_MS SECONDS(15)

struct forward {
    struct event_base *loop;
    struct tls_target target;
    struct buffer identity, key, request, output;
    struct conversation conversation;
    SSL *tls;
    forward_done_fn *done;
    void *context;
};

static void finish(struct forward *forward, const struct error *error)
{
    forward->done(forward->context, error, error ? NULL : &forward->conversation.response);
    SSL_free(forward->tls);
    conversation_done(&forward->conversation);
    buffer_wipe(&forward->identity);
    buffer_wipe(&forward->output);
    buffer_done(&forward->key);
    buffer_done(&forward->request);
    free(forward);
}

/* Writes if there is something to write, or else reads. */
static struct error *step(struct forward *forward, short *ret_wait)
{
    tls_socket_begin();
    struct buffer *output = &forward->output;
    uint8_t bytes[16 * KIB];
    bool writes = output->len > 0;
    int len =
        writes ? SSL_write(forward->tls, output->data, (int)output->len) : SSL_read(forward->tls, bytes, sizeof(bytes));
    if (len > 0 && writes) {
        buffer_drop_front(output, (size_t)len);
        return NULL;
    }
    AUTO_ERROR struct error *error = len > 0 ? NULL : tls_socket_explain(forward->tls, len, ret_wait);
    if (*ret_wait || (error && error->code != ECONNRESET))
        return TAKE_PTR(error);
    return conversation_take(&forward->conversation, slice_of(bytes, len > 0 ? (size_t)len : 0), output);
}

static void on_ready(evutil_socket_t fd, short what, void *context)
{
    struct forward *forward = context;
    AUTO_ERROR struct error *error = what & EV_TIMEOUT ? error_new(ETIMEDOUT, "it did not answer in time") : NULL;
    short wait = 0;
    while (!error && !wait && !forward->conversation.is_over)
        error = step(forward, &wait);
    if (error || !wait)
        finish(forward, error);
    else
        event_base_once(forward->loop, fd, wait, on_ready, forward, &(struct timeval){SILENCE_LIMIT_MS / 1000, 0});
}

static void on_dialled(void *context, const struct error *error, SSL *tls)
{
    struct forward *forward = context;
    forward->tls = tls;
    if (error)
        finish(forward, error);
    else
        on_ready(SSL_get_fd(tls), 0, forward);
}

static void write_upgrade(struct forward *forward, const struct api_client *client,
                          const struct forward_request *request)
{
    const struct api_access *access = api_client_access(client);
    struct buffer *out = &forward->output;
    buffer_printf(out, "GET %s/api/v1/namespaces/", access->server.path);
    url_add_escaped(out, request->namespace);
    buffer_add_text(out, "/pods/");
    url_add_escaped(out, request->pod);
    AUTO_FREE char *host = host_port_join(access->server.host, access->server.port);
    buffer_printf(out,
                  "/portforward?ports=%u HTTP/1.1\r\nHost: %s\r\nUser-Agent: lateen/" LATEEN_VERSION "\r\n"
                  "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
                  "Sec-WebSocket-Protocol: v4.channel.k8s.io\r\nSec-WebSocket-Key: %s\r\n",
                  request->port, host, buffer_text(&forward->key));
    const char *authorization = credentials_authorization(api_client_credentials(client));
    if (*authorization)
        buffer_printf(out, "Authorization: %s\r\n", authorization);
    VECTOR_FOR_EACH (header, &access->headers)
        buffer_printf(out, "%s: %s\r\n", header->name, header->value);
    buffer_add_text(out, "\r\n");
}

void forward_start(struct event_base *loop, const struct api_client *client, const struct forward_request *request,
                   forward_done_fn *done, void *context)
{
    struct forward *forward = NEW(struct forward);
    *forward = (struct forward){.loop = loop, .done = done, .context = context};
    uint8_t nonce[16];
    random_secret(nonce, sizeof(nonce));
    base64_encode(&forward->key, slice_of(nonce, sizeof(nonce)));
    buffer_add(&forward->request, request->bytes);
    buffer_add(&forward->identity, credentials_identity(api_client_credentials(client)));
    forward->conversation =
        (struct conversation){buffer_text(&forward->key), .request = buffer_slice(&forward->request)};
    write_upgrade(forward, client, request);
    const struct api_access *access = api_client_access(client);
    forward->target = (struct tls_target){
        .host = access->server.host,
        .port = access->server.port,
        .expected_host = access->expected_host,
        .roots_file = access->roots.file,
        .roots_pem = access->roots.text,
        .trusts_anyone = access->trusts_anyone,
        .speaks_http1 = true,
        .identity_pem = text_or(buffer_text(&forward->identity), NULL),
        .proxy = access->proxy,
        .timeout_ms = SILENCE_LIMIT_MS,
    };
    struct tls_dial *dial UNUSED = tls_dial_start(loop, &forward->target, on_dialled, forward);
}
