/* The TLS 1.3 record layer (RFC 8446 section 5), from the end of the handshake on. It does no I/O, and its state is
 * plain data. */
#pragma once

#include "base/error.h"
#include "hbone/tls/batch.h"

enum { TLS_MAX_SECRET_LEN = 48 };

struct record_keys {
    uint64_t sequence;
    uint8_t secret[TLS_MAX_SECRET_LEN];
    uint8_t iv[AEAD_NONCE_LEN];
    struct aead_key key;
};

/* Its length follows from the key's. */
struct slice record_keys_secret(const struct record_keys *keys);

struct records {
    struct record_keys sending, receiving;
    uint32_t records_per_key;
    uint32_t dataless; /* Records received since the last one with data. */
    uint32_t message_left;
    uint8_t message_header[4]; /* Of a handshake message, which may span records. */
    uint8_t message_header_len;
    uint8_t alert;
    bool is_client;
    bool update_owed;
    bool alert_owed;
    bool closed;      /* An alert has been sealed. */
    bool peer_closed; /* Its close_notify has arrived. */
};

/* The secrets are the two first application traffic secrets. Their length tells the suite: 48 bytes for
 * TLS_AES_256_GCM_SHA384, 32 for TLS_AES_128_GCM_SHA256. */
struct error *records_init(struct records *records, bool is_client, struct slice client_secret,
                           struct slice server_secret) MUST_USE;
void records_wipe(struct records *records);

/* Consumes records from `wire`, which it overwrites, until one holds data. *ret_data stays empty when what is left
 * is less than a record, or the peer has closed. After a failure, seal once more to get the alert. */
struct error *records_open(struct records *records, struct aead *aead, struct slice *wire, struct slice *ret_data)
    MUST_USE;

/* Seals and empties the batch, adding any KeyUpdate or alert that is owed. *ret_wire points into it. */
struct error *records_seal(struct records *records, struct aead *aead, struct batch *batch, struct slice *ret_wire)
    MUST_USE;
/* The next batch is the last, and ends in close_notify. */
void records_close(struct records *records);
/* The same with the alert certificate_revoked. */
void records_close_as_revoked(struct records *records);

static inline bool records_have_output(const struct records *records)
{
    return !records->closed && (records->update_owed || records->alert_owed);
}
