/* What the tests of src/net share. */
#pragma once

#include "net/http2/client.h"
#include "net/http2/server.h"
#include "net/loop.h"
#include "net/tls/context.h"

/* Runs the loop until `condition` holds, and fails the test if that takes too long. */
#define RUN_UNTIL(loop, condition)                                                                                     \
    do {                                                                                                               \
        for (int64_t give_up_ms_ = test_deadline_ms(); !(condition);)                                                  \
            run_once(loop, give_up_ms_, #condition);                                                                   \
    } while (0)

int64_t test_deadline_ms(void);
void run_once(struct event_base *loop, int64_t give_up_ms, const char *awaited);

/* A root, and a certificate from it for localhost and 127.0.0.1. */
struct test_pki {
    EVP_PKEY *root_key, *key;
    X509 *root, *leaf;
    char *root_pem;
};
struct test_pki test_pki_new(void);
void test_pki_done(struct test_pki *pki);

int listen_on_loopback(uint16_t *ret_port);
int connect_to_loopback(uint16_t port);
/* Appends what has come, without waiting, and says whether the peer has closed. */
bool read_available(int fd, struct buffer *out);

/* A server on loopback, and a client that trusts it. */
struct test_pair {
    struct event_base *loop;
    struct test_pki pki;
    uint16_t port;
    struct http2_server *server;
    struct http2_client *client;
};
/* Fills in `options.tls`. */
struct test_pair test_pair_new(struct http2_server_options options);
void test_pair_done(struct test_pair *pair);
