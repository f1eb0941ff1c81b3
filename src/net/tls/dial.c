#include "net/tls/dial.h"

#include "base/fd.h"
#include "base/file.h"
#include "net/loop.h"
#include "net/resolver.h"
#include "net/socket.h"

#define MAX_ROOTS_FILE_BYTES (4 * MIB)

struct tls_dial {
    struct event_base *loop;
    const struct tls_target *target;
    SSL_CTX *tls_context;
    struct resolution *resolution;
    struct timer *lookup_deadline;
    struct ip_addr addresses[RESOLVER_MAX_ADDRESSES];
    size_t address_count, tried_count;
    struct http_proxy_tunnel *tunnel;
    struct tls_handshake *handshake;
    struct error *failure; /* Of the first address, which is the one that the system prefers. */
    tls_ready_callback *on_ready;
    void *context;
};

void tls_dial_cancel(struct tls_dial *dial)
{
    if (!dial)
        return;
    resolution_cancel(dial->resolution);
    timer_free(dial->lookup_deadline);
    http_proxy_tunnel_cancel(dial->tunnel);
    tls_handshake_cancel(dial->handshake);
    SSL_CTX_free(dial->tls_context);
    error_free(dial->failure);
    free(dial);
}

static void dial_note(struct tls_dial *dial, const struct error *error)
{
    const struct tls_target *target = dial->target;
    if (!error || dial->failure)
        return;
    AUTO_FREE char *through =
        target->proxy.host ? xasprintf(" through %s port %u", target->proxy.host, target->proxy.port) : NULL;
    dial->failure = error_new(error->code, "connect to %s port %u%s: %s", target->host, target->port,
                              text_or(through, ""), error->text);
}

static void dial_end(struct tls_dial *dial, SSL *tls)
{
    AUTO_ERROR struct error *error = tls ? NULL : TAKE_PTR(dial->failure);
    tls_ready_callback *on_ready = dial->on_ready;
    void *context = dial->context;
    tls_dial_cancel(dial);
    on_ready(context, error, tls);
}

static struct error *make_context(const struct tls_target *target, SSL_CTX **ret)
{
    AUTO(x509_list_free) x509_list *roots = NULL;
    if (target->roots_file) {
        AUTO_BUFFER struct buffer pem = {0};
        TRY(file_read(target->roots_file, MAX_ROOTS_FILE_BYTES, &pem));
        TRY(error_wrap(x509_list_parse(buffer_slice(&pem), &roots), "%s", target->roots_file));
    }
    if (target->roots_pem)
        TRY(error_wrap(x509_list_parse(slice_of_text(target->roots_pem), &roots), "the root certificates"));
    AUTO(SSL_CTX_free) SSL_CTX *context = NULL;
    TRY(tls_client_context_new(roots, &context));
    if (target->trusts_anyone)
        SSL_CTX_set_verify(context, SSL_VERIFY_NONE, NULL);
    if (target->identity_pem)
        TRY(tls_client_context_set_identity(context, slice_of_text(target->identity_pem)));
    *ret = TAKE_PTR(context);
    return NULL;
}

static void on_address_tried(void *context, const struct error *error, SSL *tls);

static struct error *start_handshake(struct tls_dial *dial, int connected_fd)
{
    AUTO_CLOSE int fd = connected_fd;
    const struct tls_target *target = dial->target;
    SSL *tls;
    TRY(tls_client_new(dial->tls_context, text_or(target->expected_host, target->host), &tls));
    if (target->speaks_http1)
        tls_client_offer_http1(tls);
    dial->handshake = tls_handshake_start(dial->loop, tls, take_fd(&fd), target->timeout_ms, on_address_tried, dial);
    return NULL;
}

static void on_tunnelled(void *context, const struct error *error, int fd)
{
    struct tls_dial *dial = context;
    dial->tunnel = NULL;
    AUTO_ERROR struct error *failure = error ? NULL : start_handshake(dial, fd);
    if (error || failure)
        on_address_tried(dial, error ? error : failure, NULL);
}

static struct error *dial_address(struct tls_dial *dial, struct ip_addr ip)
{
    const struct tls_target *target = dial->target;
    if (!dial->tls_context)
        TRY(make_context(target, &dial->tls_context));
    struct ip_port remote = ip_port_of(ip, target->proxy.host ? target->proxy.port : target->port);
    AUTO_CLOSE int fd = -1;
    TRY(connect_tcp(NULL, &remote, &fd));
    if (!target->proxy.host)
        return start_handshake(dial, take_fd(&fd));
    const struct http_proxy_request request = {target->host, target->port, target->proxy.authorization,
                                               target->timeout_ms};
    dial->tunnel = http_proxy_tunnel_start(dial->loop, take_fd(&fd), &request, on_tunnelled, dial);
    return NULL;
}

static void dial_next(struct tls_dial *dial)
{
    while (dial->tried_count < dial->address_count) {
        AUTO_ERROR struct error *error = dial_address(dial, dial->addresses[dial->tried_count++]);
        if (!error)
            return;
        dial_note(dial, error);
    }
    dial_end(dial, NULL);
}

static void on_address_tried(void *context, const struct error *error, SSL *tls)
{
    struct tls_dial *dial = context;
    dial->handshake = NULL;
    dial_note(dial, error);
    if (tls)
        dial_end(dial, tls);
    else
        dial_next(dial);
}

static void on_resolved(void *context, const struct error *error, const struct ip_addr *addresses, size_t count)
{
    struct tls_dial *dial = context;
    dial->resolution = NULL;
    timer_stop(dial->lookup_deadline);
    dial_note(dial, error);
    for (size_t i = 0; i < count; i++)
        dial->addresses[dial->address_count++] = addresses[i];
    dial_next(dial);
}

static void on_lookup_late(void *context)
{
    AUTO_ERROR struct error *error = error_new(ETIMEDOUT, "timed out looking up the name");
    dial_note(context, error);
    dial_end(context, NULL);
}

struct tls_dial *tls_dial_start(struct event_base *loop, const struct tls_target *target, tls_ready_callback *on_ready,
                                void *context)
{
    struct tls_dial *dial = NEW(struct tls_dial);
    *dial = (struct tls_dial){
        .loop = loop,
        .target = target,
        .resolution = resolution_start(loop, text_or(target->proxy.host, target->host), on_resolved, dial),
        .lookup_deadline = timer_new(loop, on_lookup_late, dial),
        .on_ready = on_ready,
        .context = context,
    };
    timer_start(dial->lookup_deadline, target->timeout_ms);
    return dial;
}
