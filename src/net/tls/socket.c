#include "net/tls/socket.h"

#include "net/loop.h"
#include "net/socket.h"

#include <netinet/tcp.h>
#include <openssl/err.h>

struct tls_handshake {
    struct event_base *loop;
    SSL *tls;
    struct event *ready;
    struct timer *deadline;
    tls_ready_callback *on_ready;
    void *context;
};

void tls_socket_begin(void)
{
    ERR_clear_error();
    errno = 0;
}

struct error *tls_socket_explain(SSL *tls, int result, short *ret_wait)
{
    int system_code = errno, reason = SSL_get_error(tls, result);
    if (reason == SSL_ERROR_WANT_READ || reason == SSL_ERROR_WANT_WRITE) {
        *ret_wait = reason == SSL_ERROR_WANT_READ ? EV_READ : EV_WRITE;
        return NULL;
    }
    long verdict = SSL_get_verify_mode(tls) == SSL_VERIFY_NONE ? X509_V_OK : SSL_get_verify_result(tls);
    if (reason == SSL_ERROR_SSL && verdict == X509_V_OK)
        return error_from_openssl(EPROTO, "TLS");
    ERR_clear_error();
    if (verdict != X509_V_OK)
        return error_new(EACCES, "the peer's certificate: %s", X509_verify_cert_error_string(verdict));
    if (reason == SSL_ERROR_SYSCALL && system_code != 0)
        return error_from_errno(system_code, "TCP");
    return error_new(ECONNRESET, "the peer closed the connection");
}

void tls_handshake_cancel(struct tls_handshake *handshake)
{
    if (!handshake)
        return;
    event_free(handshake->ready);
    timer_free(handshake->deadline);
    SSL_free(handshake->tls);
    free(handshake);
}

static void handshake_end(struct tls_handshake *handshake, struct error *error)
{
    SSL *tls = error ? NULL : TAKE_PTR(handshake->tls);
    tls_ready_callback *on_ready = handshake->on_ready;
    void *context = handshake->context;
    tls_handshake_cancel(handshake);
    on_ready(context, error, tls);
    error_free(error);
}

static void on_handshake_ready(evutil_socket_t fd, short what UNUSED, void *context)
{
    struct tls_handshake *handshake = context;
    short wait = 0;
    tls_socket_begin();
    int result = SSL_do_handshake(handshake->tls);
    struct error *error = result == 1 ? NULL : tls_socket_explain(handshake->tls, result, &wait);
    if (!wait) {
        handshake_end(handshake, error);
        return;
    }
    event_assign(handshake->ready, handshake->loop, fd, wait, on_handshake_ready, handshake);
    event_add(handshake->ready, NULL);
}

static void on_handshake_late(void *context)
{
    handshake_end(context, error_new(ETIMEDOUT, "timed out before the end of the TLS handshake"));
}

struct tls_handshake *tls_handshake_start(struct event_base *loop, SSL *tls, int fd, int64_t timeout_ms,
                                          tls_ready_callback *on_ready, void *context)
{
    socket_set_option(fd, IPPROTO_TCP, TCP_NODELAY, true);
    BIO *socket = must_allocate(BIO_new_socket(fd, BIO_CLOSE));
    SSL_set_bio(tls, socket, socket);
    SSL_set_mode(tls, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);

    struct tls_handshake *handshake = NEW(struct tls_handshake);
    *handshake = (struct tls_handshake){
        .loop = loop,
        .tls = tls,
        .ready =
            must_allocate(event_new(loop, fd, SSL_is_server(tls) ? EV_READ : EV_WRITE, on_handshake_ready, handshake)),
        .deadline = timer_new(loop, on_handshake_late, handshake),
        .on_ready = on_ready,
        .context = context,
    };
    event_add(handshake->ready, NULL);
    timer_start(handshake->deadline, timeout_ms);
    return handshake;
}
