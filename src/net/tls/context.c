#include "net/tls/context.h"

#include "base/address.h"

#include <openssl/x509v3.h>

DEFINE_AUTO(SSL *, SSL_free)

static const uint8_t alpn_http2[] = {2, 'h', '2'};

static struct error *context_new(const SSL_METHOD *method, SSL_CTX **ret)
{
    AUTO(SSL_CTX_free) SSL_CTX *context = SSL_CTX_new(method);
    /* The list is for TLS 1.2; every cipher of 1.3 is an AEAD. */
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) ||
        !SSL_CTX_set_cipher_list(context, "ECDHE+AESGCM:ECDHE+CHACHA20") || !SSL_CTX_set_num_tickets(context, 0))
        return error_from_openssl(EIO, "set up TLS");
    /* HTTP/2 marks its own ends, so a missing close_notify hides nothing. */
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    *ret = TAKE_PTR(context);
    return NULL;
}

struct error *tls_client_context_new(x509_list *roots, SSL_CTX **ret)
{
    AUTO(SSL_CTX_free) SSL_CTX *context = NULL;
    TRY(context_new(TLS_client_method(), &context));
    if (roots)
        SSL_CTX_set_cert_store(context, x509_store_new(roots));
    else if (!SSL_CTX_set_default_verify_paths(context))
        return error_from_openssl(EIO, "load the system's root certificates");
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    if (SSL_CTX_set_alpn_protos(context, alpn_http2, sizeof(alpn_http2)) != 0)
        return error_from_openssl(EIO, "set up TLS");
    *ret = TAKE_PTR(context);
    return NULL;
}

struct error *tls_client_context_set_identity(SSL_CTX *context, struct slice pem)
{
    AUTO(x509_list_free) x509_list *chain = NULL;
    AUTO(EVP_PKEY_free) EVP_PKEY *key = NULL;
    TRY(error_wrap(x509_list_parse(pem, &chain), "the client certificate"));
    TRY(error_wrap(x509_key_parse(pem, &key), "the client key"));
    AUTO(X509_free) X509 *leaf = sk_X509_shift(chain);
    if (!SSL_CTX_use_cert_and_key(context, leaf, key, chain, true))
        return error_from_openssl(EINVAL, "use the client certificate");
    SSL_CTX_set_mode(context, SSL_MODE_NO_AUTO_CHAIN);
    return NULL;
}

struct error *tls_client_new(SSL_CTX *context, const char *host, SSL **ret)
{
    /* To OpenSSL, an empty name means any name, and one with a leading dot means any below it. */
    if (text_is_empty(host) || host[0] == '.')
        return error_new(EINVAL, "\"%s\" is not a host name", text_or(host, ""));
    AUTO(SSL_free) SSL *tls = must_allocate(SSL_new(context));
    X509_VERIFY_PARAM *check = SSL_get0_param(tls);
    X509_VERIFY_PARAM_set_hostflags(check, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS | X509_CHECK_FLAG_NEVER_CHECK_SUBJECT);
    struct slice name = slice_of_text(host);
    slice_take_suffix(&name, ".");
    AUTO_FREE char *bare = slice_dup(name);
    struct ip_addr ip;
    bool ok = ip_addr_parse(name, &ip)
                  ? X509_VERIFY_PARAM_set1_ip(check, ip.bytes, ip.len)
                  : X509_VERIFY_PARAM_set1_host(check, bare, 0) && SSL_set_tlsext_host_name(tls, bare);
    if (!ok)
        return error_wrap(error_from_openssl(EINVAL, "not a host name"), "%s", host);
    SSL_set_connect_state(tls);
    *ret = TAKE_PTR(tls);
    return NULL;
}

static int select_protocol(SSL *tls, const uint8_t **ret, uint8_t *ret_len, const uint8_t *offered,
                           unsigned offered_len, void *context UNUSED)
{
    const char *wanted = text_or(SSL_get_app_data(tls), "h2");
    struct slice rest = slice_of(offered, offered_len), protocol;
    uint8_t len;
    while (slice_take_u8(&rest, &len) && slice_take(&rest, len, &protocol)) {
        if (slice_is(protocol, wanted)) {
            *ret = protocol.data;
            *ret_len = len;
            return SSL_TLSEXT_ERR_OK;
        }
    }
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

struct error *tls_server_context_new(EVP_PKEY *key, X509 *leaf, x509_list *intermediates, SSL_CTX **ret)
{
    AUTO(SSL_CTX_free) SSL_CTX *context = NULL;
    TRY(context_new(TLS_server_method(), &context));
    if (!SSL_CTX_use_cert_and_key(context, leaf, key, intermediates, true))
        return error_from_openssl(EINVAL, "use the server's certificate");
    SSL_CTX_set_mode(context, SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_alpn_select_cb(context, select_protocol, NULL);
    *ret = TAKE_PTR(context);
    return NULL;
}

static int accept_any_chain(int is_valid UNUSED, X509_STORE_CTX *check)
{
    X509_STORE_CTX_set_error(check, X509_V_OK);
    return 1;
}

void tls_server_invite_certificate(SSL *tls)
{
    SSL_set_verify(tls, SSL_VERIFY_PEER, accept_any_chain);
}

void tls_client_offer_http1(SSL *tls)
{
    struct slice protocols = SLICE_LITERAL("\x08http/1.1");
    SSL_set_alpn_protos(tls, protocols.data, protocols.len);
}

SSL *tls_server_new_for_http1(SSL_CTX *context)
{
    static char protocol[] = "http/1.1";
    SSL *tls = must_allocate(SSL_new(context));
    SSL_set_app_data(tls, protocol);
    return tls;
}
