/* The TLS record layer. The fuzzed plaintext is sealed, so that it gets past the tag. */
#include "fuzz.h"

#include "hbone/saved.h"

enum action { RECEIVE_SEALED, RECEIVE_FORGED, SEND, CLOSE, HAND_OVER, ACTION_COUNT };
enum { APPLICATION_DATA = 23 };

static struct aead *aead;
static struct batch batch;

static void add_sealed(const struct record_keys *keys, struct slice inner, struct buffer *wire)
{
    buffer_add(wire, SLICE_LITERAL("\x17\x03\x03"));
    buffer_add_be(wire, 2, inner.len + AEAD_TAG_LEN);
    buffer_add(wire, inner);
    buffer_reserve(wire, AEAD_TAG_LEN);
    buffer_commit(wire, AEAD_TAG_LEN);
    struct aead_message message = {
        .header = {wire->data, RECORD_HEADER_LEN}, .data = wire->data + RECORD_HEADER_LEN, .len = inner.len};
    store_be(message.nonce + AEAD_NONCE_LEN - 8, 8, keys->sequence);
    for (size_t i = 0; i < AEAD_NONCE_LEN; i++)
        message.nonce[i] ^= keys->iv[i];
    CHECK(aead_seal(aead, &keys->key, &message));
}

/* RFC 8446 section 5.2: the content, its type, and zeros. */
static struct slice application_data_in(struct slice inner)
{
    while (inner.len > 0 && inner.data[inner.len - 1] == 0)
        inner.len--;
    return slice_of(inner.data, inner.len > 0 && inner.data[inner.len - 1] == APPLICATION_DATA ? inner.len - 1 : 0);
}

static bool receive(struct records *records, struct slice wire, struct slice expected)
{
    struct slice data = {0};
    if (records->peer_closed)
        expected.len = 0;
    if (!succeeds(records_open(records, aead, &wire, &data)))
        return false;
    CHECK(slice_equal(data, expected) && data.len <= RECORD_MAX_PLAINTEXT);
    return true;
}

/* Whatever has come in, the peer can read what goes out. */
static void send_to(struct records *records, struct records *peer, struct slice data)
{
    if (records->closed)
        return;
    struct slice rest = data, wire, opened;
    batch.len = 0;
    batch_add(&batch, &rest);
    CHECK_OK(records_seal(records, aead, &batch, &wire));
    while (wire.len > 0) {
        size_t before = wire.len;
        AUTO_ERROR struct error *alert = records_open(peer, aead, &wire, &opened);
        if (alert) {
            CHECK(alert->code == ECONNABORTED && records->closed);
            return;
        }
        CHECK(wire.len < before && slice_equal(opened, slice_take_at_most(&data, opened.len)));
    }
    CHECK(data.len == 0);
}

static void hand_over(struct records *records)
{
    if (records->closed || records->alert_owed || records->peer_closed)
        return;
    AUTO_ARENA struct arena arena = {0};
    struct records restored;
    CHECK_OK(records_restore(&restored, records->is_client, records_save(records, &arena)));
    *records = restored;
}

static bool perform(struct records *records, struct records *peer, const struct step *step)
{
    AUTO_BUFFER struct buffer wire = {0};
    switch (step->action % ACTION_COUNT) {
    case RECEIVE_SEALED:
        if (step->data.len > UINT16_MAX - AEAD_TAG_LEN)
            return false;
        add_sealed(&records->receiving, step->data, &wire);
        return receive(records, buffer_slice(&wire), application_data_in(step->data));
    case RECEIVE_FORGED:
        return receive(records, step->data, (struct slice){0});
    case SEND:
        send_to(records, peer, step->data);
        return true;
    case CLOSE:
        records_close(records);
        return true;
    default:
        hand_over(records);
        return true;
    }
}

void fuzz(struct slice input)
{
    static const uint8_t client[TLS_MAX_SECRET_LEN] = {1}, server[TLS_MAX_SECRET_LEN] = {2};
    uint8_t flags = 0;
    slice_take_u8(&input, &flags);
    size_t secret_len = flags & 2 ? 48 : 32;
    aead = aead_new(flags & 4 ? &aead_openssl : aead_fastest_library());
    struct records records, peer;
    CHECK_OK(records_init(&records, flags & 1, slice_of(client, secret_len), slice_of(server, secret_len)));
    CHECK_OK(records_init(&peer, !(flags & 1), slice_of(client, secret_len), slice_of(server, secret_len)));
    if (flags & 8)
        records.records_per_key = 3;
    AUTO_STEP struct step step = {0};
    while (take_step(&input, &step) && perform(&records, &peer, &step)) {
    }
    send_to(&records, &peer, (struct slice){0});
    aead_free(aead);
}
