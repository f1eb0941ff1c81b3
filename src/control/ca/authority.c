#include "control/ca/authority.h"

#include "base/base64.h"
#include "base/clock.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>

#define ROOT_LIFETIME_MS HOURS(24 * 3650)
#define BACKDATE_MS MINUTES(2) /* For peers whose clocks are behind. */

enum { MAX_ORGANIZATION_LEN = 64 }; /* RFC 5280 appendix A. */

/* The keys of a Secret. */
struct layout {
    const char *signer, *key, *chain, *roots;
};

static const struct layout istio_layout = {"ca-cert.pem", "ca-key.pem", "cert-chain.pem", AUTHORITY_ROOTS_KEY};
static const struct layout tls_layout = {"tls.crt", "tls.key", "tls.crt", "ca.crt"};

void authority_free(struct authority *authority)
{
    if (!authority)
        return;
    EVP_PKEY_free(authority->key);
    X509_free(authority->signer);
    x509_list_free(authority->chain);
    x509_list_free(authority->roots);
    text_list_done(&authority->chain_pems);
    free(authority->roots_pem);
    free(authority);
}

static void add_all_pem(struct buffer *out, const x509_list *certificates)
{
    for (int i = 0; i < sk_X509_num(certificates); i++)
        x509_add_pem(out, sk_X509_value(certificates, i));
}

static void add_once(x509_list *list, X509 *certificate)
{
    if (!X509_add_cert(list, certificate, X509_ADD_FLAG_UP_REF | X509_ADD_FLAG_NO_DUP))
        abort(); /* Out of memory. */
}

static bool is_self_signed(X509 *certificate)
{
    int verdict = X509_self_signed(certificate, false);
    ERR_clear_error();
    return verdict == 1;
}

/* Borrows its arguments, of which the lists may be NULL. A self-signed signer is always the first root. */
static struct authority *assemble(EVP_PKEY *key, X509 *signer, const x509_list *chain, const x509_list *roots)
{
    struct authority *authority = NEW(struct authority);
    EVP_PKEY_up_ref(authority->key = key);
    X509_up_ref(authority->signer = signer);
    authority->chain = must_allocate(sk_X509_new_null());
    authority->roots = must_allocate(sk_X509_new_null());
    bool is_root = is_self_signed(signer);
    add_once(is_root ? authority->roots : authority->chain, signer);
    for (int i = 0; !is_root && i < sk_X509_num(chain); i++)
        add_once(authority->chain, sk_X509_value(chain, i));
    for (int i = 0; i < sk_X509_num(roots); i++) {
        /* Other issues of our own root are left out: a verifier could pick one that has expired. */
        X509 *root = sk_X509_value(roots, i);
        if (!is_root || X509_subject_name_cmp(root, signer) != 0 || EVP_PKEY_eq(X509_get0_pubkey(root), key) != 1)
            add_once(authority->roots, root);
    }
    ERR_clear_error();

    AUTO_BUFFER struct buffer pem = {0};
    for (int i = 0; i < sk_X509_num(authority->chain); i++) {
        x509_add_pem(&pem, sk_X509_value(authority->chain, i));
        VECTOR_PUSH(&authority->chain_pems, buffer_take_text(&pem));
    }
    add_all_pem(&pem, authority->roots);
    authority->roots_pem = buffer_take_text(&pem);
    return authority;
}

struct error *authority_generate(const char *trust_domain, int64_t now_ms, struct authority **ret)
{
    AUTO(EVP_PKEY_free) EVP_PKEY *key = NULL;
    AUTO(X509_free) X509 *root = NULL;
    AUTO_FREE char *organization = xasprintf("%.*s", MAX_ORGANIZATION_LEN, trust_domain);
    const struct x509_profile profile = {
        .is_authority = true,
        .organization = organization,
        .not_before_ms = now_ms - BACKDATE_MS,
        .not_after_ms = now_ms + ROOT_LIFETIME_MS,
    };
    TRY(x509_key_generate(&key));
    TRY(x509_issue(&profile, key, NULL, key, &root));
    *ret = assemble(key, root, NULL, NULL);
    return NULL;
}

static struct error *decode_entry(const json_t *data, const char *name, struct buffer *out)
{
    return base64_decode(slice_of_text(JSON_TEXT(data, name)), out) ? NULL : error_new(EINVAL, "%s: not base64", name);
}

/* Leaves *ret NULL if the entry is empty. */
static struct error *read_certificates(const json_t *data, const char *name, x509_list **ret)
{
    AUTO_BUFFER struct buffer pem = {0};
    TRY(decode_entry(data, name, &pem));
    return slice_trim(buffer_slice(&pem)).len == 0 ? NULL
                                                   : error_wrap(x509_list_parse(buffer_slice(&pem), ret), "%s", name);
}

struct error *authority_read(const json_t *data, struct authority **ret)
{
    AUTO(x509_list_free) x509_list *signers = NULL;
    AUTO(x509_list_free) x509_list *chain = NULL;
    AUTO(x509_list_free) x509_list *roots = NULL;
    AUTO(EVP_PKEY_free) EVP_PKEY *key = NULL;
    AUTO_SECRET_BUFFER struct buffer key_pem = {0};
    const struct layout *layout = JSON_AT(data, tls_layout.signer) ? &tls_layout : &istio_layout;
    TRY(read_certificates(data, layout->signer, &signers));
    TRY(read_certificates(data, layout->chain, &chain));
    TRY(read_certificates(data, layout->roots, &roots));
    TRY(decode_entry(data, layout->key, &key_pem));
    if (!signers)
        return error_new(EINVAL, "%s is missing", layout->signer);
    TRY(error_wrap(x509_key_parse(buffer_slice(&key_pem), &key), "%s", layout->key));

    X509 *signer = sk_X509_value(signers, 0);
    bool is_authority = X509_check_ca(signer) == 1, is_pair = X509_check_private_key(signer, key) == 1;
    ERR_clear_error();
    if (!is_authority)
        return error_new(EINVAL, "%s is not the certificate of a CA", layout->signer);
    if (!is_pair)
        return error_new(EINVAL, "%s is not the key of %s", layout->key, layout->signer);
    if (!is_self_signed(signer) && !roots)
        return error_new(EINVAL, "%s is missing", layout->roots);
    if (!is_self_signed(signer))
        TRY(error_wrap(x509_verify(signer, chain, roots), "%s does not chain to %s", layout->signer, layout->roots));
    *ret = assemble(key, signer, chain, roots);
    return NULL;
}

static void write_entry(json_t *data, const char *name, struct slice content)
{
    AUTO_SECRET_BUFFER struct buffer encoded = {0};
    base64_encode(&encoded, content);
    json_object_set_new(data, name, json_string(buffer_text(&encoded)));
}

struct error *authority_write(const struct authority *authority, json_t *data)
{
    AUTO_SECRET_BUFFER struct buffer key = {0};
    AUTO_BUFFER struct buffer signer = {0};
    AUTO_BUFFER struct buffer chain = {0};
    TRY(x509_key_add_pem(&key, authority->key));
    x509_add_pem(&signer, authority->signer);
    add_all_pem(&chain, authority->chain);
    write_entry(data, istio_layout.key, buffer_slice(&key));
    write_entry(data, istio_layout.signer, buffer_slice(&signer));
    write_entry(data, istio_layout.chain, buffer_slice(&chain));
    write_entry(data, istio_layout.roots, slice_of_text(authority->roots_pem));
    return NULL;
}

int64_t authority_roots_end_ms(const struct authority *authority)
{
    int64_t first_ms = 0;
    for (int i = 0; i < sk_X509_num(authority->roots); i++) {
        int64_t end_ms = x509_not_after_ms(sk_X509_value(authority->roots, i));
        first_ms = i == 0 || end_ms < first_ms ? end_ms : first_ms;
    }
    return first_ms;
}

bool authority_equal(const struct authority *a, const struct authority *b)
{
    bool equal = X509_cmp(a->signer, b->signer) == 0 && text_equal(a->roots_pem, b->roots_pem) &&
                 a->chain_pems.len == b->chain_pems.len;
    for (size_t i = 0; equal && i < a->chain_pems.len; i++)
        equal = text_equal(a->chain_pems.items[i], b->chain_pems.items[i]);
    return equal;
}

bool authority_shares_root_key(const struct authority *authority, const x509_list *roots)
{
    bool shares = false;
    for (int i = 0; i < sk_X509_num(authority->roots); i++) {
        const X509_PUBKEY *key = X509_get_X509_PUBKEY(sk_X509_value(authority->roots, i));
        for (int j = 0; j < sk_X509_num(roots); j++)
            shares = shares || X509_PUBKEY_eq(key, X509_get_X509_PUBKEY(sk_X509_value(roots, j))) == 1;
    }
    ERR_clear_error();
    return shares;
}

/* Tries it out, as a proxy would: that also covers path lengths, and roots that were issued again. */
static struct error *check_trust(const struct authority *issuer, const struct authority *verifier, int64_t now_ms)
{
    AUTO(EVP_PKEY_free) EVP_PKEY *key = NULL;
    AUTO(X509_free) X509 *leaf = NULL;
    TRY(x509_key_generate(&key));
    TRY(authority_issue(issuer, (struct x509_profile){.organization = "trial"}, key, now_ms, MINUTES(1), &leaf));
    return x509_verify(leaf, issuer->chain, verifier->roots);
}

struct error *authority_check_successor(const struct authority *current, const struct authority *next, int64_t now_ms)
{
    TRY(error_wrap(check_trust(next, next, now_ms), "it cannot issue a valid certificate"));
    AUTO_ERROR struct error *lapse = current ? check_trust(current, current, now_ms) : NULL;
    if (!current || lapse) /* There is no connection to lose. */
        return NULL;
    TRY(error_wrap(check_trust(next, current, now_ms),
                   "the roots in use do not trust its signer; add the new root beside the old one first"));
    return error_wrap(check_trust(current, next, now_ms),
                      "its roots do not trust the signer in use; keep the old root until the signer has changed");
}

bool authority_needs_renewal(const struct authority *authority, int64_t now_ms)
{
    int64_t end_ms = x509_not_after_ms(authority->signer), life_ms = end_ms - x509_not_before_ms(authority->signer);
    return is_self_signed(authority->signer) && now_ms >= end_ms - life_ms / 5;
}

struct error *authority_renew(const struct authority *authority, int64_t now_ms, struct authority **ret)
{
    AUTO(X509_free) X509 *root = NULL;
    TRY(x509_reissue_root(authority->signer, authority->key, now_ms - BACKDATE_MS, now_ms + ROOT_LIFETIME_MS, &root));
    *ret = assemble(authority->key, root, NULL, authority->roots);
    return NULL;
}

struct error *authority_issue(const struct authority *authority, struct x509_profile profile, EVP_PKEY *key,
                              int64_t now_ms, int64_t lifetime_ms, X509 **ret)
{
    int64_t signer_end_ms = x509_not_after_ms(authority->signer);
    if (now_ms >= signer_end_ms)
        return error_new(EKEYEXPIRED, "the CA's certificate expired at %s", time_to_text(signer_end_ms).text);
    profile.not_before_ms = now_ms - BACKDATE_MS;
    profile.not_after_ms = lifetime_ms < signer_end_ms - now_ms ? now_ms + lifetime_ms : signer_end_ms;
    return x509_issue(&profile, key, authority->signer, authority->key, ret);
}
