#include "support.h"

#include "../unit.h"

#include "base/clock.h"
#include "net/listener.h"

#include <sys/socket.h>

int64_t test_deadline_ms(void)
{
    return clock_monotonic_ms() + SECONDS(30);
}

static void do_nothing(void *context UNUSED)
{
}

void run_once(struct event_base *loop, int64_t give_up_ms, const char *awaited)
{
    if (clock_monotonic_ms() > give_up_ms)
        fail_msg("gave up waiting for %s", awaited);
    struct timer *tick = timer_new(loop, do_nothing, NULL);
    timer_start(tick, 5);
    event_base_loop(loop, EVLOOP_ONCE);
    timer_free(tick);
}

struct test_pki test_pki_new(void)
{
    struct test_pki pki = {0};
    AUTO_TEXT_LIST struct text_list hosts = {0};
    text_list_add_fields(&hosts, SLICE_LITERAL("localhost,127.0.0.1"), ',');
    int64_t start_ms = clock_wall_ms() - HOURS(1), end_ms = start_ms + HOURS(2);
    const struct x509_profile root = {true, "test", .not_before_ms = start_ms, .not_after_ms = end_ms};
    const struct x509_profile leaf = {.hosts = &hosts, .not_before_ms = start_ms, .not_after_ms = end_ms};
    assert_ok(x509_key_generate(&pki.root_key));
    assert_ok(x509_key_generate(&pki.key));
    assert_ok(x509_issue(&root, pki.root_key, NULL, pki.root_key, &pki.root));
    assert_ok(x509_issue(&leaf, pki.key, pki.root, pki.root_key, &pki.leaf));
    struct buffer pem = {0};
    x509_add_pem(&pem, pki.root);
    pki.root_pem = buffer_take_text(&pem);
    return pki;
}

void test_pki_done(struct test_pki *pki)
{
    EVP_PKEY_free(pki->root_key);
    EVP_PKEY_free(pki->key);
    X509_free(pki->root);
    X509_free(pki->leaf);
    free(pki->root_pem);
}

int listen_on_loopback(uint16_t *ret_port)
{
    int fd = -1;
    assert_ok(listen_tcp_on(&(struct ip_port){.ip = ip_addr_loopback(AF_INET)}, &fd));
    *ret_port = socket_local_address(fd).port;
    return fd;
}

int connect_to_loopback(uint16_t port)
{
    union socket_address address;
    socklen_t len = ip_port_to_socket(&(struct ip_port){.ip = ip_addr_loopback(AF_INET), .port = port}, &address);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(connect(fd, &address.any, len), 0);
    return fd;
}

bool read_available(int fd, struct buffer *out)
{
    ssize_t len;
    while ((len = recv(fd, buffer_reserve(out, 4 * KIB), 4 * KIB, MSG_DONTWAIT)) > 0)
        buffer_commit(out, (size_t)len);
    bool closed = len == 0 || errno != EAGAIN;
    buffer_commit(out, 0);
    return closed;
}

struct test_pair test_pair_new(struct http2_server_options options)
{
    struct test_pair pair = {.loop = loop_new(), .pki = test_pki_new()};
    assert_ok(tls_server_context_new(pair.pki.key, pair.pki.leaf, NULL, &options.tls));
    pair.server = http2_server_new(pair.loop, listen_on_loopback(&pair.port), &options);
    SSL_CTX_free(options.tls);
    pair.client = http2_client_new(pair.loop, &(struct http2_client_options){.host = "127.0.0.1",
                                                                             .port = pair.port,
                                                                             .roots_pem = pair.pki.root_pem,
                                                                             .connect_timeout_ms = SECONDS(30)});
    return pair;
}

void test_pair_done(struct test_pair *pair)
{
    http2_client_free(pair->client);
    http2_server_free(pair->server);
    test_pki_done(&pair->pki);
    loop_free(pair->loop);
}
