#include "hbone/tls/handshake.h"

#include "base/sealed.h"
#include "base/text.h"
#include "hbone/revocations.h"

#include <malloc.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>

enum {
    MAX_CHAIN_BYTES = 64 * KIB, /* Ten RSA-4096 certificates take 16 KiB. */
    MAX_INTERMEDIATES = 10,
};

static const uint8_t alpn_h2[] = {2, 'h', '2'};

struct secret {
    uint8_t bytes[TLS_MAX_SECRET_LEN];
    size_t len;
};

struct handshake {
    SSL *ssl;
    struct hbone_credentials *credentials;
    identity_filter *accepts;
    const void *context;
    struct slice *in; /* These two are set while OpenSSL runs. */
    struct buffer *out;
    struct handshake_peer peer;
    struct error *refusal; /* Why the peer's certificate was not accepted. */
    struct secret client_secret, server_secret;
};

/* One context serves every identity, because each costs tens of kilobytes. */
static SSL_CTX *shared_context;
static BIO_METHOD *bytes_method;

static _Thread_local bool wipes_freed_memory;

static void free_for_openssl(void *memory, const char *file UNUSED, int line UNUSED)
{
    if (wipes_freed_memory && memory)
        explicit_bzero(memory, malloc_usable_size(memory));
    free(memory);
}

/* OpenSSL takes this only before its first allocation. */
__attribute__((constructor)) static void watch_what_openssl_frees(void)
{
    CRYPTO_set_mem_functions(NULL, NULL, free_for_openssl);
}

/* SSL_free alone leaves the whole key schedule of TLS 1.3 in freed memory, and the traffic secrets with it. */
static void wipe_and_free(SSL *ssl)
{
    wipes_freed_memory = true;
    SSL_free(ssl);
    wipes_freed_memory = false;
}

static int read_bytes(BIO *bio, char *out, size_t len, size_t *ret_len)
{
    struct handshake *handshake = BIO_get_data(bio);
    struct slice bytes = slice_take_at_most(handshake->in, len);
    BIO_clear_retry_flags(bio);
    if (bytes.len == 0) {
        BIO_set_retry_read(bio);
        return 0;
    }
    memcpy(out, bytes.data, bytes.len);
    *ret_len = bytes.len;
    return 1;
}

static int write_bytes(BIO *bio, const char *data, size_t len, size_t *ret_len)
{
    struct handshake *handshake = BIO_get_data(bio);
    buffer_add(handshake->out, slice_of(data, len));
    *ret_len = len;
    return 1;
}

static long control_bytes(BIO *bio UNUSED, int command, long number UNUSED, void *pointer UNUSED)
{
    return command == BIO_CTRL_FLUSH;
}

/* The key log is OpenSSL's only public way to the traffic secrets. A line is "LABEL client-random secret". */
static void keep_secret(const SSL *ssl, const char *line)
{
    struct handshake *handshake = SSL_get_app_data(ssl);
    struct slice hex = slice_of_text(line), label, client_random;
    if (!slice_take_until(&hex, ' ', &label) || !slice_take_until(&hex, ' ', &client_random))
        return;
    struct secret *secret = NULL;
    if (slice_is(label, "CLIENT_TRAFFIC_SECRET_0"))
        secret = &handshake->client_secret;
    else if (slice_is(label, "SERVER_TRAFFIC_SECRET_0"))
        secret = &handshake->server_secret;
    if (secret && hex.len / 2 <= sizeof(secret->bytes) && text_parse_hex(hex, secret->bytes, hex.len / 2))
        secret->len = hex.len / 2;
}

static void note_chain(const STACK_OF(X509) *chain, struct handshake_peer *peer)
{
    peer->expires_ms = INT64_MAX;
    for (int i = 0; i < sk_X509_num(chain); i++) {
        const X509 *certificate = sk_X509_value(chain, i);
        revocations_add_mark(certificate, &peer->chain);
        int64_t expires_ms = x509_not_after_ms(certificate);
        if (expires_ms < peer->expires_ms)
            peer->expires_ms = expires_ms;
    }
}

static struct error *refuse_identity(const SSL *ssl, const X509 *leaf)
{
    AUTO_FREE char *presented = x509_identity(leaf);
    if (!presented)
        return error_new(EACCES, "the peer's certificate holds no SPIFFE identity");
    return error_new(EACCES, "the peer is %s%s", presented, SSL_is_server(ssl) ? ", of another trust domain" : "");
}

static int verify_peer(X509_STORE_CTX *path, void *unused UNUSED)
{
    SSL *ssl = X509_STORE_CTX_get_ex_data(path, SSL_get_ex_data_X509_STORE_CTX_idx());
    struct handshake *handshake = SSL_get_app_data(ssl);
    if (X509_verify_cert(path) <= 0) {
        handshake->refusal = error_new(EPROTO, "the peer's certificate is not trusted: %s",
                                       X509_verify_cert_error_string(X509_STORE_CTX_get_error(path)));
        return 0;
    }
    const X509 *leaf = X509_STORE_CTX_get0_cert(path);
    note_chain(X509_STORE_CTX_get0_chain(path), &handshake->peer);
    AUTO_FREE char *accepted = x509_find_identity(leaf, handshake->accepts, handshake->context);
    if (accepted) {
        handshake->peer.identity = sealed_new_text(accepted);
        return 1;
    }
    handshake->refusal = refuse_identity(ssl, leaf);
    X509_STORE_CTX_set_error(path, X509_V_ERR_APPLICATION_VERIFICATION);
    return 0;
}

static int select_h2(SSL *ssl UNUSED, const uint8_t **ret, uint8_t *ret_len, const uint8_t *offered,
                     unsigned offered_len, void *unused UNUSED)
{
    int result = SSL_select_next_proto((uint8_t **)ret, ret_len, alpn_h2, sizeof(alpn_h2), offered, offered_len);
    return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static void create_shared_context(void)
{
    bytes_method = must_allocate(BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "bytes"));
    BIO_meth_set_read_ex(bytes_method, read_bytes);
    BIO_meth_set_write_ex(bytes_method, write_bytes);
    BIO_meth_set_ctrl(bytes_method, control_bytes);

    SSL_CTX *context = SSL_CTX_new(TLS_method());
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_max_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_set_ciphersuites(context, "TLS_AES_256_GCM_SHA384:TLS_AES_128_GCM_SHA256") ||
        !SSL_CTX_set1_groups_list(context, "X25519:P-256:P-384") ||
        SSL_CTX_set_alpn_protos(context, alpn_h2, sizeof(alpn_h2)) != 0) {
        SSL_CTX_free(context);
        return;
    }
    /* A ticket would use up a sequence number before the record layer takes over. */
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    /* With read-ahead, OpenSSL would swallow the records that follow Finished. */
    SSL_CTX_set_read_ahead(context, 0);
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_CIPHER_SERVER_PREFERENCE);
    SSL_CTX_set_mode(context, SSL_MODE_NO_AUTO_CHAIN | SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_max_cert_list(context, MAX_CHAIN_BYTES);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    SSL_CTX_set_verify_depth(context, MAX_INTERMEDIATES);
    SSL_CTX_set_cert_verify_callback(context, verify_peer, NULL);
    SSL_CTX_set_alpn_select_cb(context, select_h2, NULL);
    SSL_CTX_set_keylog_callback(context, keep_secret);
    shared_context = context;
}

static struct error *take_openssl_error(int code)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return error_new(code, "%s", text_or(reason, "OpenSSL gave no reason"));
}

static struct error *handshake_new(struct hbone_credentials *credentials, identity_filter *accepts, const void *context,
                                   void (*set_role)(SSL *ssl), struct handshake **ret)
{
    static pthread_once_t created = PTHREAD_ONCE_INIT;
    pthread_once(&created, create_shared_context);
    SSL *ssl = shared_context ? SSL_new(shared_context) : NULL;
    if (!ssl || !hbone_credentials_apply(credentials, ssl)) {
        SSL_free(ssl);
        return take_openssl_error(EIO);
    }
    struct handshake *handshake = NEW(struct handshake);
    handshake->ssl = ssl;
    handshake->credentials = hbone_credentials_ref(credentials);
    handshake->accepts = accepts;
    handshake->context = context;
    BIO *bio = must_allocate(BIO_new(bytes_method));
    BIO_set_data(bio, handshake);
    BIO_set_init(bio, 1);
    SSL_set_bio(ssl, bio, bio);
    SSL_set_app_data(ssl, handshake);
    set_role(ssl);
    *ret = handshake;
    return NULL;
}

struct error *handshake_new_client(struct hbone_credentials *credentials, identity_filter *accepts, const void *context,
                                   struct handshake **ret)
{
    return handshake_new(credentials, accepts, context, SSL_set_connect_state, ret);
}

static bool shares_trust_domain(const void *credentials, const struct spiffe_id *peer)
{
    struct spiffe_id own;
    return spiffe_parse(slice_of_text(hbone_credentials_identity(credentials)), &own) &&
           slice_equal(own.trust_domain, peer->trust_domain);
}

struct error *handshake_new_server(struct hbone_credentials *credentials, struct handshake **ret)
{
    return handshake_new(credentials, shares_trust_domain, credentials, SSL_set_accept_state, ret);
}

void handshake_free(struct handshake *handshake)
{
    if (!handshake)
        return;
    wipe_and_free(handshake->ssl);
    hbone_credentials_unref(handshake->credentials);
    error_free(handshake->refusal);
    handshake_peer_done(&handshake->peer);
    explicit_bzero(handshake, sizeof(*handshake));
    free(handshake);
}

struct error *handshake_advance(struct handshake *handshake, struct slice *in, struct buffer *out)
{
    handshake->in = in;
    handshake->out = out;
    ERR_clear_error();
    int result = SSL_do_handshake(handshake->ssl);
    handshake->in = NULL;
    handshake->out = NULL;
    if (result == 1 || SSL_get_error(handshake->ssl, result) == SSL_ERROR_WANT_READ)
        return NULL;
    if (!handshake->refusal)
        return take_openssl_error(EPROTO);
    ERR_clear_error();
    return TAKE_PTR(handshake->refusal);
}

bool handshake_is_done(const struct handshake *handshake)
{
    return SSL_is_init_finished(handshake->ssl);
}

struct error *handshake_take_result(struct handshake *handshake, struct records *ret, struct handshake_peer *ret_peer)
{
    if (!handshake->peer.identity || SSL_has_pending(handshake->ssl))
        return error_new(EPROTO, "the handshake did not end cleanly");
    TRY(records_init(ret, !SSL_is_server(handshake->ssl),
                     slice_of(handshake->client_secret.bytes, handshake->client_secret.len),
                     slice_of(handshake->server_secret.bytes, handshake->server_secret.len)));
    *ret_peer = handshake->peer;
    handshake->peer = (struct handshake_peer){0};
    return NULL;
}

void handshake_peer_done(struct handshake_peer *peer)
{
    sealed_release(peer->identity);
    buffer_done(&peer->chain);
}
