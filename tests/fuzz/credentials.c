/* What proves who somebody is. The first byte picks the reader. Certificates and requests are in DER, which changes
 * better than PEM does, and those of the corpus are for a key whose seed is all zeros. */
#include "fuzz.h"

#include "base/base64.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/message.h"
#include "base/spiffe.h"
#include "control/ca/authority.h"
#include "kube/api/review.h"
#include "kube/directory/token.h"
#include "proto/ca.pb-c.h"
#include "proxy/feeds/certificate.h"

#include <openssl/err.h>

#define IDENTITY "spiffe://cluster.local/ns/shop/sa/cart"

const bool fuzz_needs_isolation = true;

static EVP_PKEY *key;

static char *pem_of(const char *label, struct slice der)
{
    struct buffer pem = {0};
    buffer_printf(&pem, "-----BEGIN %s-----\n", label);
    while (der.len > 0) {
        base64_encode(&pem, slice_take_at_most(&der, 48));
        buffer_add_byte(&pem, '\n');
    }
    buffer_printf(&pem, "-----END %s-----\n", label);
    return buffer_take_text(&pem);
}

static void read_pem(struct slice text)
{
    AUTO(X509_REQ_free) X509_REQ *request = NULL;
    AUTO(EVP_PKEY_free) EVP_PKEY *private_key = NULL;
    AUTO(x509_list_free) x509_list *list = NULL;
    CHECK(succeeds(x509_request_parse(text, &request)) == (request && X509_REQ_get0_pubkey(request)));
    CHECK(succeeds(x509_key_parse(text, &private_key)) == (private_key != NULL));
    CHECK(succeeds(x509_list_parse(text, &list)) == (sk_X509_num(list) > 0));
    for (int i = 0; i < sk_X509_num(list); i++) {
        AUTO_FREE char *identity = x509_identity(sk_X509_value(list, i));
        struct spiffe_id id;
        CHECK(!identity || (strlen(identity) <= SPIFFE_MAX_LEN && spiffe_parse(slice_of_text(identity), &id)));
    }
}

static void read_signing_request(struct slice der)
{
    AUTO_FREE char *pem = pem_of("CERTIFICATE REQUEST", der);
    read_pem(slice_of_text(pem));
}

static void take_certificates(struct slice script, struct text_list *out)
{
    AUTO_STEP struct step step = {0};
    while (out->len < 4 && take_step(&script, &step))
        VECTOR_PUSH(out, pem_of("CERTIFICATE", step.data));
}

static void read_ca_response(struct slice script)
{
    AUTO_TEXT_LIST struct text_list chain = {0};
    take_certificates(script, &chain);
    if (chain.len > 0)
        read_pem(slice_of_text(chain.items[0]));
    Ca__Response response = CA__RESPONSE__INIT;
    response.cert_chain = chain.items;
    response.n_cert_chain = chain.len;
    AUTO_BUFFER struct buffer message = {0};
    message_add_packed(&message, &response.base);
    AUTO_CERTIFICATE struct certificate certificate = {0};
    if (succeeds(certificate_read_response(buffer_slice(&message), IDENTITY, key, &certificate)))
        CHECK(certificate.leaf && sk_X509_num(certificate.roots) > 0);
}

static void put_entry(json_t *data, const char *name, struct slice content)
{
    AUTO_BUFFER struct buffer encoded = {0};
    base64_encode(&encoded, content);
    json_object_set_new(data, name, json_string(buffer_text(&encoded)));
}

static void read_secret(struct slice script)
{
    static const char *const names[] = {"ca-cert.pem", "root-cert.pem", "cert-chain.pem", "tls.crt"};
    AUTO_TEXT_LIST struct text_list pems = {0};
    AUTO_BUFFER struct buffer key_pem = {0};
    AUTO_JSON json_t *data = json_object();
    take_certificates(script, &pems);
    for (size_t i = 0; i < pems.len; i++)
        put_entry(data, names[i], slice_of_text(pems.items[i]));
    CHECK_OK(x509_key_add_pem(&key_pem, key));
    put_entry(data, "ca-key.pem", buffer_slice(&key_pem));
    AUTO(authority_free) struct authority *authority = NULL;
    AUTO(authority_free) struct authority *renewed = NULL;
    if (!succeeds(authority_read(data, &authority)))
        return;
    succeeds(authority_check_successor(NULL, authority, clock_wall_ms()));
    if (authority_needs_renewal(authority, clock_wall_ms()) &&
        succeeds(authority_renew(authority, clock_wall_ms(), &renewed)))
        succeeds(authority_write(renewed, data));
}

static void read_token(struct slice token)
{
    AUTO_JSON json_t *claims = NULL, *review = NULL;
    AUTO_ERROR struct error *error = token_review(fuzz_path("."), token, "istio-ca", &claims);
    CHECK(error && error->code == EACCES);
    if (succeeds(review_write(token, "istio-ca", &review)))
        CHECK(json_string_length(JSON_AT(review, "spec", "token")) == token.len);
}

static void read_review(struct slice text)
{
    AUTO_JSON json_t *answer = NULL;
    AUTO_ARENA struct arena arena = {0};
    struct token_owner owner;
    if (succeeds(json_parse(text, &answer)) && succeeds(review_read(&arena, answer, "istio-ca", &owner)))
        CHECK(json_is_true(JSON_AT(answer, "status", "authenticated")) && owner.namespace[0] &&
              owner.service_account[0] && owner.pod_name && owner.pod_uid);
}

void fuzz(struct slice input)
{
    static const uint8_t seed[32];
    void (*const readers[])(struct slice) = {read_pem,    read_signing_request, read_ca_response,
                                             read_secret, read_token,           read_review};
    if (!key) {
        key = must_allocate(EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, seed, sizeof(seed)));
        CHECK_OK(file_replace(fuzz_path("token-key"), slice_of(seed, sizeof(seed)), 0600, FILE_VOLATILE));
    }
    uint8_t choice = 0;
    slice_take_u8(&input, &choice);
    readers[choice % ARRAY_LEN(readers)](input);
    CHECK(ERR_peek_error() == 0);
}
