#include "hbone/tls/records.h"

#include "base/buffer.h"

#include <openssl/core_names.h>
#include <openssl/kdf.h>
#include <openssl/ssl.h>

enum {
    /* RFC 8446 section 5.5 allows 2^24.5 full records under one AES-GCM key. */
    RECORDS_PER_KEY = 1 << 23,
    /* Tickets, key updates and empty records in a row. Peers send a handful. */
    MAX_DATALESS_RECORDS = 256,
    MAX_TICKET_LEN = 128 * KIB + 512, /* What the message's own length fields can add up to. */
    KEY_UPDATE_LEN = 5,
    ALERT_LEN = 2,
};

_Static_assert(BATCH_MARGIN >= RECORD_OVERHEAD + KEY_UPDATE_LEN, "a KeyUpdate fits before a batch");

static size_t secret_len(const struct record_keys *keys)
{
    return keys->key.len == AEAD_MAX_KEY_LEN ? SHA384_DIGEST_LENGTH : SHA256_DIGEST_LENGTH;
}

struct slice record_keys_secret(const struct record_keys *keys)
{
    return slice_of(keys->secret, secret_len(keys));
}

/* HKDF-Expand-Label with no context, RFC 8446 section 7.1. */
static bool expand(struct record_keys *keys, const char *label, uint8_t *out, size_t len)
{
    AUTO_BUFFER struct buffer info = {0};
    buffer_add_be(&info, 2, len);
    buffer_add_byte(&info, (uint8_t)(strlen("tls13 ") + strlen(label)));
    buffer_printf(&info, "tls13 %s", label);
    buffer_add_byte(&info, 0);

    int mode = EVP_KDF_HKDF_MODE_EXPAND_ONLY;
    const char *digest = secret_len(keys) == SHA384_DIGEST_LENGTH ? "SHA384" : "SHA256";
    OSSL_PARAM parameters[] = {
        OSSL_PARAM_construct_int(OSSL_KDF_PARAM_MODE, &mode),
        OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, (char *)digest, 0),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, keys->secret, secret_len(keys)),
        OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_INFO, info.data, info.len),
        OSSL_PARAM_construct_end(),
    };
    EVP_KDF *kind = EVP_KDF_fetch(NULL, OSSL_KDF_NAME_HKDF, NULL);
    EVP_KDF_CTX *kdf = kind ? EVP_KDF_CTX_new(kind) : NULL;
    bool ok = kdf && EVP_KDF_derive(kdf, out, len, parameters) > 0;
    EVP_KDF_CTX_free(kdf);
    EVP_KDF_free(kind);
    return ok;
}

static struct error *derive_keys(struct record_keys *keys)
{
    keys->sequence = 0;
    if (!expand(keys, "key", keys->key.bytes, keys->key.len) || !expand(keys, "iv", keys->iv, sizeof(keys->iv)))
        return error_new(EIO, "cannot derive TLS keys");
    return NULL;
}

/* RFC 8446 section 7.2. */
static struct error *advance_keys(struct record_keys *keys)
{
    uint8_t next[TLS_MAX_SECRET_LEN] = {0};
    bool ok = expand(keys, "traffic upd", next, secret_len(keys));
    memcpy(keys->secret, next, sizeof(next));
    explicit_bzero(next, sizeof(next));
    return ok ? derive_keys(keys) : error_new(EIO, "cannot update TLS keys");
}

static struct error *init_keys(struct record_keys *keys, struct slice secret)
{
    if (secret.len != SHA256_DIGEST_LENGTH && secret.len != SHA384_DIGEST_LENGTH)
        return error_new(EINVAL, "a TLS traffic secret has %zu bytes", secret.len);
    keys->key.len = secret.len == SHA384_DIGEST_LENGTH ? 32 : 16;
    memcpy(keys->secret, secret.data, secret.len);
    return derive_keys(keys);
}

struct error *records_init(struct records *records, bool is_client, struct slice client_secret,
                           struct slice server_secret)
{
    *records = (struct records){.is_client = is_client, .records_per_key = RECORDS_PER_KEY};
    TRY(init_keys(&records->sending, is_client ? client_secret : server_secret));
    return init_keys(&records->receiving, is_client ? server_secret : client_secret);
}

void records_wipe(struct records *records)
{
    explicit_bzero(records, sizeof(*records));
}

/* Uses up a sequence number, so that no nonce can come twice. RFC 8446 section 5.3. */
static struct aead_message next_message(struct record_keys *keys, uint8_t *record, size_t len)
{
    struct aead_message message = {
        .header = {record, RECORD_HEADER_LEN}, .data = record + RECORD_HEADER_LEN, .len = len};
    store_be(message.nonce + AEAD_NONCE_LEN - 8, 8, keys->sequence++);
    for (size_t i = 0; i < AEAD_NONCE_LEN; i++)
        message.nonce[i] ^= keys->iv[i];
    return message;
}

static void owe_alert(struct records *records, uint8_t alert)
{
    if (records->alert_owed)
        return;
    records->alert_owed = true;
    records->alert = alert;
}

static struct error *reject(struct records *records, uint8_t alert, const char *what)
{
    owe_alert(records, alert);
    return error_new(EPROTO, "the peer sent %s", what);
}

static struct error *receive_alert(struct records *records, struct slice content)
{
    uint8_t level, description;
    if (!slice_take_u8(&content, &level) || !slice_take_u8(&content, &description) || content.len > 0)
        return reject(records, SSL_AD_DECODE_ERROR, "a malformed TLS alert");
    if (description == SSL_AD_CLOSE_NOTIFY) {
        records->peer_closed = true;
    } else if (description != SSL_AD_USER_CANCELLED) {
        records->closed = true;
        return error_new(ECONNABORTED, "the peer sent the TLS alert \"%s\" (%u)",
                         SSL_alert_desc_string_long(description), description);
    }
    return NULL;
}

static struct error *begin_message(struct records *records)
{
    struct slice header = slice_of(records->message_header, sizeof(records->message_header));
    uint8_t type = 0;
    slice_take_u8(&header, &type);
    slice_take_be24(&header, &records->message_left);
    if (type == SSL3_MT_KEY_UPDATE)
        return records->message_left == 1 ? NULL : reject(records, SSL_AD_DECODE_ERROR, "a malformed KeyUpdate");
    if (type != SSL3_MT_NEWSESSION_TICKET || !records->is_client)
        return reject(records, SSL_AD_UNEXPECTED_MESSAGE, "an unexpected TLS handshake message");
    if (records->message_left == 0 || records->message_left > MAX_TICKET_LEN)
        return reject(records, SSL_AD_DECODE_ERROR, "a malformed TLS session ticket");
    return NULL;
}

/* RFC 8446 sections 4.6.3 and 5.1: it must end its record, as the next one has other keys. */
static struct error *receive_key_update(struct records *records, struct slice rest)
{
    uint8_t request;
    if (!slice_take_u8(&rest, &request) || rest.len > 0)
        return reject(records, SSL_AD_UNEXPECTED_MESSAGE, "more in the record of a KeyUpdate");
    if (request > SSL_KEY_UPDATE_REQUESTED)
        return reject(records, SSL_AD_ILLEGAL_PARAMETER, "a malformed KeyUpdate");
    records->update_owed |= request == SSL_KEY_UPDATE_REQUESTED;
    records->message_header_len = 0;
    records->message_left = 0;
    return advance_keys(&records->receiving);
}

/* Tickets are skipped, since sessions are never resumed. */
static struct error *receive_handshake(struct records *records, struct slice content)
{
    if (content.len == 0)
        return reject(records, SSL_AD_UNEXPECTED_MESSAGE, "an empty TLS handshake record");
    while (content.len > 0) {
        if (records->message_header_len < sizeof(records->message_header)) {
            slice_take_u8(&content, &records->message_header[records->message_header_len++]);
            if (records->message_header_len == sizeof(records->message_header))
                TRY(begin_message(records));
        } else if (records->message_header[0] == SSL3_MT_KEY_UPDATE) {
            return receive_key_update(records, content);
        } else {
            records->message_left -= slice_take_at_most(&content, records->message_left).len;
            if (records->message_left == 0)
                records->message_header_len = 0;
        }
    }
    return NULL;
}

static struct error *receive_content(struct records *records, struct slice inner, struct slice *ret_data)
{
    if (inner.len > RECORD_MAX_PLAINTEXT + 1)
        return reject(records, SSL_AD_RECORD_OVERFLOW, "an oversized TLS record");
    uint8_t type = 0;
    while (type == 0 && inner.len > 0) /* Zeros after the type are padding. */
        type = inner.data[--inner.len];

    if (type != SSL3_RT_HANDSHAKE && records->message_header_len > 0)
        return reject(records, SSL_AD_UNEXPECTED_MESSAGE, "another record within a TLS handshake message");
    if (type == SSL3_RT_APPLICATION_DATA && inner.len > 0) {
        records->dataless = 0;
        *ret_data = inner;
        return NULL;
    }
    if (++records->dataless > MAX_DATALESS_RECORDS)
        return reject(records, SSL_AD_UNEXPECTED_MESSAGE, "too many TLS records without data");
    switch (type) {
    case SSL3_RT_APPLICATION_DATA:
        return NULL;
    case SSL3_RT_ALERT:
        return receive_alert(records, inner);
    case SSL3_RT_HANDSHAKE:
        return receive_handshake(records, inner);
    default:
        return reject(records, SSL_AD_UNEXPECTED_MESSAGE, "a TLS record of an unknown type");
    }
}

struct error *records_open(struct records *records, struct aead *aead, struct slice *wire, struct slice *ret_data)
{
    *ret_data = (struct slice){0};
    while (ret_data->len == 0 && !records->peer_closed) {
        struct slice rest = *wire, body;
        uint8_t type;
        uint16_t version, len;
        if (!slice_take_u8(&rest, &type) || !slice_take_be16(&rest, &version) || !slice_take_be16(&rest, &len))
            return NULL;
        if (type != SSL3_RT_APPLICATION_DATA)
            return reject(records, SSL_AD_UNEXPECTED_MESSAGE, "an unprotected TLS record");
        if (len > RECORD_MAX_WIRE_LEN - RECORD_HEADER_LEN)
            return reject(records, SSL_AD_RECORD_OVERFLOW, "an oversized TLS record");
        if (len < AEAD_TAG_LEN)
            return reject(records, SSL_AD_BAD_RECORD_MAC, "a TLS record that is shorter than its tag");
        if (!slice_take(&rest, len, &body))
            return NULL;

        struct aead_message message = next_message(&records->receiving, (uint8_t *)wire->data, len - AEAD_TAG_LEN);
        *wire = rest;
        if (!aead_open(aead, &records->receiving.key, &message))
            return reject(records, SSL_AD_BAD_RECORD_MAC, "a TLS record that fails authentication");
        TRY(receive_content(records, slice_of(message.data, message.len), ret_data));
    }
    return NULL;
}

/* The content is in place already. Moves *at past the record. */
static struct error *seal_record(struct records *records, struct aead *aead, uint8_t type, uint8_t **at, size_t len)
{
    uint8_t *record = *at;
    record[0] = SSL3_RT_APPLICATION_DATA;
    store_be(record + 1, 2, TLS1_2_VERSION);
    store_be(record + 3, 2, len + 1 + AEAD_TAG_LEN);
    record[RECORD_HEADER_LEN + len] = type;
    struct aead_message message = next_message(&records->sending, record, len + 1);
    *at += len + RECORD_OVERHEAD;
    return aead_seal(aead, &records->sending.key, &message) ? NULL : error_new(EIO, "cannot seal a TLS record");
}

static struct error *seal_key_update(struct records *records, struct aead *aead, uint8_t *at)
{
    static const uint8_t message[KEY_UPDATE_LEN] = {SSL3_MT_KEY_UPDATE, 0, 0, 1, SSL_KEY_UPDATE_NOT_REQUESTED};
    memcpy(at + RECORD_HEADER_LEN, message, sizeof(message));
    TRY(seal_record(records, aead, SSL3_RT_HANDSHAKE, &at, sizeof(message)));
    records->update_owed = false;
    return advance_keys(&records->sending);
}

struct error *records_seal(struct records *records, struct aead *aead, struct batch *batch, struct slice *ret_wire)
{
    size_t left = batch->len;
    batch->len = 0;
    *ret_wire = (struct slice){0};
    if (records->closed)
        return NULL;
    records->closed = true; /* So it stays if anything here fails. */

    uint8_t *start = batch_record(batch, 0), *end = start;
    if (records->update_owed || records->sending.sequence >= records->records_per_key) {
        start -= RECORD_OVERHEAD + KEY_UPDATE_LEN;
        TRY(seal_key_update(records, aead, start));
    }
    for (size_t len; (len = min_size(left, BATCH_RECORD_FILL)) > 0; left -= len)
        TRY(seal_record(records, aead, SSL3_RT_APPLICATION_DATA, &end, len));
    if (records->alert_owed) {
        end[RECORD_HEADER_LEN] = records->alert == SSL_AD_CLOSE_NOTIFY ? SSL3_AL_WARNING : SSL3_AL_FATAL;
        end[RECORD_HEADER_LEN + 1] = records->alert;
        TRY(seal_record(records, aead, SSL3_RT_ALERT, &end, ALERT_LEN));
    }
    records->closed = records->alert_owed;
    *ret_wire = slice_of(start, (size_t)(end - start));
    return NULL;
}

void records_close(struct records *records)
{
    owe_alert(records, SSL_AD_CLOSE_NOTIFY);
}

void records_close_as_revoked(struct records *records)
{
    owe_alert(records, SSL_AD_CERTIFICATE_REVOKED);
}
