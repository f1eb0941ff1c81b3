/* A token is "<claims>.<HMAC-SHA-256 of the claims>", both in hex. */
#include "kube/directory/token.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/random.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <unistd.h>

enum { KEY_LEN = 32, SIGNATURE_LEN = 32, MAX_CLAIMS_LEN = 4096 };

static char *key_path(const char *root)
{
    return xasprintf("%s/token-key", root);
}

static struct error *ensure_key(const char *root)
{
    AUTO_FREE char *path = key_path(root);
    if (access(path, F_OK) == 0)
        return NULL;
    AUTO_SECRET_BUFFER struct buffer key = {0};
    random_secret(buffer_reserve(&key, KEY_LEN), KEY_LEN);
    buffer_commit(&key, KEY_LEN);
    return file_replace(path, buffer_slice(&key), 0600, FILE_VOLATILE);
}

static struct error *sign(const char *root, struct slice claims, uint8_t signature[SIGNATURE_LEN])
{
    AUTO_FREE char *path = key_path(root);
    AUTO_SECRET_BUFFER struct buffer key = {0};
    TRY(file_read(path, KEY_LEN, &key));
    if (key.len != KEY_LEN || !HMAC(EVP_sha256(), key.data, KEY_LEN, claims.data, claims.len, signature, NULL))
        return error_new(EIO, "%s is not a usable key", path);
    return NULL;
}

struct error *token_issue(const char *root, const struct batch *batch, struct object_ref pod_ref, const char *audience,
                          int64_t lifetime_ms, char **ret_token)
{
    AUTO_JSON json_t *pod = NULL, *account = NULL;
    TRY(batch_get(batch, pod_ref, &pod));
    const char *account_name = pod_spec_service_account(JSON_AT(pod, "spec"));
    TRY(batch_get(batch, (struct object_ref){KIND_SERVICE_ACCOUNT, pod_ref.namespace, account_name}, &account));
    AUTO_JSON json_t *claims =
        json_pack("{s:s, s:s, s:s, s:s, s:s, s:s, s:I}", "namespace", pod_ref.namespace, "account", account_name,
                  "accountUid", object_uid(account), "pod", pod_ref.name, "podUid", object_uid(pod), "audience",
                  audience, "expires", (json_int_t)clock_wall_ms() + lifetime_ms);
    AUTO_BUFFER struct buffer text = {0};
    json_add_to_buffer(&text, claims, JSON_COMPACT);
    uint8_t signature[SIGNATURE_LEN];
    TRY(ensure_key(root));
    TRY(sign(root, buffer_slice(&text), signature));

    struct buffer token = {0};
    text_add_hex(&token, buffer_slice(&text));
    buffer_add_byte(&token, '.');
    text_add_hex(&token, slice_of(signature, sizeof(signature)));
    *ret_token = buffer_take_text(&token);
    return NULL;
}

static struct error *verify(const char *root, struct slice token, json_t **ret_claims)
{
    uint8_t text[MAX_CLAIMS_LEN], signature[SIGNATURE_LEN], expected[SIGNATURE_LEN];
    struct slice hex;
    if (!slice_take_until(&token, '.', &hex) || hex.len / 2 > sizeof(text) || !text_parse_hex(hex, text, hex.len / 2) ||
        !text_parse_hex(token, signature, sizeof(signature)))
        return error_new(EACCES, "the token is malformed");
    struct slice claims = slice_of(text, hex.len / 2);
    AUTO_ERROR struct error *error = sign(root, claims, expected);
    if (error && error->code != ENOENT)
        return error_new(EIO, "%s", error->text);
    if (error || CRYPTO_memcmp(signature, expected, sizeof(expected)) != 0)
        return error_new(EACCES, "the token was not issued by this store");
    return json_parse(claims, ret_claims);
}

static struct error *check_still_exists(const char *root, struct object_ref ref, const char *uid)
{
    AUTO_JSON json_t *object = NULL;
    AUTO_ERROR struct error *error = files_read_object(root, ref, &object);
    if (error && error->code != ENOENT)
        return error_new(EIO, "%s", error->text);
    if (error || !text_equal(object_uid(object), uid))
        return error_new(EACCES, "the token is for %s, which has been deleted", object_ref_to_text(ref).text);
    return NULL;
}

struct error *token_review(const char *root, struct slice token, const char *audience, json_t **ret_claims)
{
    AUTO_JSON json_t *claims = NULL;
    TRY(verify(root, slice_trim(token), &claims));
    if (!text_equal(JSON_TEXT(claims, "audience"), audience))
        return error_new(EACCES, "the token is for another audience");
    if (json_integer_value(JSON_AT(claims, "expires")) <= clock_wall_ms())
        return error_new(EACCES, "the token has expired");
    const char *namespace = JSON_TEXT(claims, "namespace");
    TRY(check_still_exists(root, (struct object_ref){KIND_POD, namespace, JSON_TEXT(claims, "pod")},
                           JSON_TEXT(claims, "podUid")));
    TRY(check_still_exists(root, (struct object_ref){KIND_SERVICE_ACCOUNT, namespace, JSON_TEXT(claims, "account")},
                           JSON_TEXT(claims, "accountUid")));
    *ret_claims = TAKE_PTR(claims);
    return NULL;
}
