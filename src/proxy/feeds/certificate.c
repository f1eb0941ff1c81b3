#include "proxy/feeds/certificate.h"

#include "base/base64.h"
#include "base/clock.h"
#include "base/message.h"
#include "base/random.h"
#include "mesh/struct_codec.h"
#include "proto/ca.pb-c.h"

#include <openssl/bn.h>
#include <openssl/err.h>

/* Keeps a CA whose own certificate is about to expire, and whose leaves get ever shorter, from being flooded. */
#define SHORTEST_RENEWAL_MS SECONDS(1)

struct error *certificate_request(const char *identity, bool is_own, int64_t life_ms, struct buffer *out,
                                  EVP_PKEY **ret_key)
{
    AUTO(EVP_PKEY_free) EVP_PKEY *key = NULL;
    AUTO_BUFFER struct buffer csr = {0}, metadata = {0};
    TRY(x509_key_generate(&key));
    TRY(x509_request_add_pem(&csr, key, identity));
    AUTO_JSON json_t *fields = must_allocate(json_pack("{ss*}", "ImpersonatedIdentity", is_own ? NULL : identity));
    TRY(struct_encode(fields, &metadata));

    Ca__Request request = CA__REQUEST__INIT;
    request.csr = (char *)buffer_text(&csr);
    request.validity_seconds = life_ms / 1000;
    request.metadata = message_bytes(buffer_slice(&metadata));
    message_add_packed(out, &request.base);
    *ret_key = TAKE_PTR(key);
    return NULL;
}

/* An element may hold several certificates, so the leaf is the first of all but the last element. */
static struct error *read_chain(const Ca__Response *response, struct certificate *certificate)
{
    if (response->n_cert_chain < 2)
        return error_new(EPROTO, "the chain lacks a leaf or a root");
    for (size_t i = 0; i < response->n_cert_chain; i++) {
        x509_list **list = i + 1 < response->n_cert_chain ? &certificate->intermediates : &certificate->roots;
        TRY(error_wrap(x509_list_parse(slice_of_text(response->cert_chain[i]), list), "element %zu of the chain", i));
    }
    certificate->trust = x509_store_new(certificate->roots);
    certificate->leaf = sk_X509_shift(certificate->intermediates);
    certificate->expires_ms = x509_not_after_ms(certificate->leaf);
    for (int i = 0; i < sk_X509_num(certificate->intermediates); i++) {
        int64_t expires_ms = x509_not_after_ms(sk_X509_value(certificate->intermediates, i));
        if (expires_ms < certificate->expires_ms)
            certificate->expires_ms = expires_ms;
    }
    return NULL;
}

struct error *certificate_read_response(struct slice response, const char *identity, const EVP_PKEY *key,
                                        struct certificate *certificate)
{
    Ca__Response *message = ca__response__unpack(NULL, response.len, response.data);
    if (!message)
        return error_new(EPROTO, "the response cannot be decoded");
    struct error *error = read_chain(message, certificate);
    ca__response__free_unpacked(message, NULL);
    TRY(error);

    AUTO_FREE char *issued_to = x509_identity(certificate->leaf);
    if (!text_equal(issued_to, identity))
        return error_new(EPROTO, "the certificate is for %s", text_or(issued_to, "no SPIFFE identity"));
    if (X509_check_private_key(certificate->leaf, key) != 1) {
        ERR_clear_error();
        return error_new(EPROTO, "the certificate is for another key");
    }
    return error_wrap(x509_verify(certificate->leaf, certificate->intermediates, certificate->roots),
                      "the certificate, valid from %s to %s", time_to_text(x509_not_before_ms(certificate->leaf)).text,
                      time_to_text(x509_not_after_ms(certificate->leaf)).text);
}

/* Returns whether the lists are then the same. */
static bool share_equal(x509_list *list, const x509_list *other)
{
    int shared = 0;
    for (int i = 0; i < sk_X509_num(list) && i < sk_X509_num(other); i++) {
        X509 *own = sk_X509_value(list, i), *twin = sk_X509_value(other, i);
        if (X509_cmp(own, twin) == 0 && X509_up_ref(twin)) {
            sk_X509_set(list, i, twin);
            X509_free(own);
            shared++;
        }
    }
    return shared == sk_X509_num(list) && shared == sk_X509_num(other);
}

void certificate_share_authorities(struct certificate *certificate, const struct certificate *other)
{
    share_equal(certificate->intermediates, other->intermediates);
    AUTO(X509_STORE_free) X509_STORE *own = certificate->trust;
    if (share_equal(certificate->roots, other->roots) && X509_STORE_up_ref(other->trust))
        certificate->trust = other->trust;
    else
        certificate->trust = x509_store_new(certificate->roots); /* The old one would keep the copies alive. */
}

void certificate_done(struct certificate *certificate)
{
    X509_free(certificate->leaf);
    x509_list_free(certificate->intermediates);
    x509_list_free(certificate->roots);
    X509_STORE_free(certificate->trust);
    *certificate = (struct certificate){0};
}

static json_t *x509_to_json(const X509 *certificate)
{
    AUTO_BUFFER struct buffer pem = {0}, base64 = {0};
    x509_add_pem(&pem, certificate);
    base64_encode(&base64, buffer_slice(&pem));
    BIGNUM *number = must_allocate(ASN1_INTEGER_to_BN(X509_get0_serialNumber(certificate), NULL));
    char *serial = must_allocate(BN_bn2dec(number));
    json_t *json = json_pack("{ss ss ss ss}", "pem", buffer_text(&base64), "serialNumber", serial, "validFrom",
                             time_to_text(x509_not_before_ms(certificate)).text, "expirationTime",
                             time_to_text(x509_not_after_ms(certificate)).text);
    OPENSSL_free(serial);
    BN_free(number);
    return json;
}

/* `first` and `rest` may be NULL. */
static json_t *x509_list_to_json(const X509 *first, const x509_list *rest)
{
    json_t *array = json_array();
    if (first)
        json_array_append_new(array, x509_to_json(first));
    for (int i = 0; i < sk_X509_num(rest); i++)
        json_array_append_new(array, x509_to_json(sk_X509_value(rest, i)));
    return array;
}

void certificate_add_to_json(const struct certificate *certificate, json_t *object)
{
    json_object_set_new(object, "certChain", x509_list_to_json(certificate->leaf, certificate->intermediates));
    json_object_set_new(object, "rootCerts", x509_list_to_json(NULL, certificate->roots));
}

struct moment moment_now(void)
{
    return (struct moment){.wall_ms = clock_wall_ms(), .monotonic_ms = clock_monotonic_ms()};
}

struct moment moment_after(struct moment start, int64_t delay_ms)
{
    return (struct moment){.wall_ms = start.wall_ms + delay_ms, .monotonic_ms = start.monotonic_ms + delay_ms};
}

int64_t moment_remaining_ms(struct moment moment, struct moment now)
{
    int64_t by_wall = moment.wall_ms - now.wall_ms, by_monotonic = moment.monotonic_ms - now.monotonic_ms;
    int64_t remaining = by_wall < by_monotonic ? by_wall : by_monotonic;
    return remaining > 0 ? remaining : 0;
}

/* Half of what is left, not of the whole life: CAs backdate by minutes, which puts a short certificate's midpoint in
 * the past. Up to a tenth earlier, so that certificates issued together drift apart. */
int64_t certificate_renewal_delay_ms(int64_t remaining_ms)
{
    int64_t half = remaining_ms / 2;
    if (half <= SHORTEST_RENEWAL_MS)
        return SHORTEST_RENEWAL_MS;
    return half - (int64_t)random_below((uint64_t)half / 10);
}
