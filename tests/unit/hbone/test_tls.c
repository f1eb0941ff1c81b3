/* The handshake and the record layer, with libssl as the peer. */
#include "../unit.h"
#include "base/clock.h"
#include "base/random.h"
#include "hbone/tls/handshake.h"
#include "net/x509.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#define OUR_IDENTITY "spiffe://example.org/ns/shop/sa/cart"
#define PEER_IDENTITY "spiffe://example.org/ns/shop/sa/till"

struct setup {
    bool we_are_client;
    const char *suite;
    const struct aead_library *library;
    const char *peer_identity;
    bool peer_is_foreign;
    bool peer_has_expired;
    bool peer_speaks_tls12;
    size_t peer_padding; /* OpenSSL 3.5 does not heed a change after the handshake. */
};

struct pair {
    SSL *peer;
    struct handshake *handshake;
    struct records records;
    struct aead *aead;
    struct buffer wire; /* From the peer, and not yet consumed. */
    struct batch batch;
};

static EVP_PKEY *key;
static X509 *root, *foreign_root;

/* `name` is a leaf's URI or, with no issuer, a root's common name. */
static X509 *issue(const char *name, X509 *issuer, int64_t left_ms)
{
    X509 *certificate;
    struct x509_profile profile = {
        .is_authority = !issuer,
        .common_name = issuer ? NULL : name,
        .uri = issuer ? name : NULL,
        .not_before_ms = clock_wall_ms() - HOURS(2),
        .not_after_ms = clock_wall_ms() + left_ms,
    };
    assert_ok(x509_issue(&profile, key, issuer, key, &certificate));
    return certificate;
}

static int make_roots(void **state UNUSED)
{
    assert_ok(x509_key_generate(&key));
    root = issue("root", NULL, HOURS(1));
    foreign_root = issue("foreign", NULL, HOURS(1));
    return 0;
}

static SSL *new_peer(const struct setup *setup)
{
    AUTO(X509_free)
    X509 *leaf = issue(text_or(setup->peer_identity, PEER_IDENTITY), setup->peer_is_foreign ? foreign_root : root,
                       setup->peer_has_expired ? -HOURS(1) : HOURS(1));
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    X509_STORE_add_cert(SSL_CTX_get_cert_store(context), root);
    SSL *ssl = SSL_new(context);
    SSL_CTX_free(context);
    assert_true(SSL_use_cert_and_key(ssl, leaf, key, NULL, 1));
    assert_true(SSL_set_ciphersuites(ssl, text_or(setup->suite, "TLS_AES_256_GCM_SHA384")));
    if (setup->peer_speaks_tls12)
        SSL_set_max_proto_version(ssl, TLS1_2_VERSION);
    assert_true(SSL_set_block_padding(ssl, setup->peer_padding));
    SSL_set_verify(ssl, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    SSL_set_session_id_context(ssl, (const uint8_t *)"test", 4);
    SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    (setup->we_are_client ? SSL_set_accept_state : SSL_set_connect_state)(ssl);
    return ssl;
}

static bool is_till(const void *context UNUSED, const struct spiffe_id *identity)
{
    return slice_is(identity->service_account, "till");
}

static struct pair *pair_new(const struct setup *setup)
{
    struct pair *pair = NEW(struct pair);
    pair->peer = new_peer(setup);
    pair->aead = aead_new(setup->library ? setup->library : aead_fastest_library());
    AUTO(X509_free) X509 *leaf = issue(OUR_IDENTITY, root, HOURS(1));
    STACK_OF(X509) *roots = sk_X509_new_null();
    sk_X509_push(roots, root);
    AUTO(X509_STORE_free) X509_STORE *trust = x509_store_new(roots);
    AUTO(hbone_credentials_unref) struct hbone_credentials *credentials = NULL;
    assert_ok(hbone_credentials_new(key, leaf, NULL, trust, &credentials));
    sk_X509_free(roots);
    assert_ok(setup->we_are_client ? handshake_new_client(credentials, is_till, NULL, &pair->handshake)
                                   : handshake_new_server(credentials, &pair->handshake));
    return pair;
}

static void pair_free(struct pair *pair)
{
    SSL_free(pair->peer);
    handshake_free(pair->handshake);
    aead_free(pair->aead);
    buffer_done(&pair->wire);
    free(pair);
}
DEFINE_AUTO(struct pair *, pair_free)

static void collect_wire(struct pair *pair)
{
    for (int len; (len = BIO_read(SSL_get_wbio(pair->peer), buffer_reserve(&pair->wire, 65536), 65536)) > 0;)
        buffer_commit(&pair->wire, (size_t)len);
}

/* A client peer sends "early" in the same flight as its Finished. */
static struct error *shake_hands(struct pair *pair)
{
    for (int round = 0; round < 4 && !handshake_is_done(pair->handshake); round++) {
        if (SSL_do_handshake(pair->peer) == 1 && !SSL_is_server(pair->peer))
            SSL_write(pair->peer, "early", 5);
        collect_wire(pair);
        struct slice in = buffer_slice(&pair->wire);
        AUTO_BUFFER struct buffer out = {0};
        struct error *error = handshake_advance(pair->handshake, &in, &out);
        buffer_drop_front(&pair->wire, pair->wire.len - in.len);
        BIO_write(SSL_get_rbio(pair->peer), out.data, (int)out.len);
        TRY(error);
    }
    struct handshake_peer peer;
    TRY(handshake_take_result(pair->handshake, &pair->records, &peer));
    assert_string_equal(peer.identity, PEER_IDENTITY);
    handshake_peer_done(&peer);
    assert_int_equal(SSL_do_handshake(pair->peer), 1);
    return NULL;
}

/* Opens all that the peer has sent, which arrives in pieces of random lengths. */
static struct error *receive(struct pair *pair, struct buffer *ret)
{
    collect_wire(pair);
    for (size_t arrived = 0; arrived < pair->wire.len && !pair->records.peer_closed;) {
        arrived = min_size(pair->wire.len, arrived + 1 + random_below(random_below(2) ? 7 : 40000));
        struct slice wire = slice_of(pair->wire.data, arrived), data;
        do {
            TRY(records_open(&pair->records, pair->aead, &wire, &data));
            buffer_add(ret, data);
        } while (data.len > 0);
        buffer_drop_front(&pair->wire, arrived - wire.len);
        arrived = wire.len;
    }
    return NULL;
}

static void assert_receives(struct pair *pair, struct slice expected)
{
    AUTO_BUFFER struct buffer got = {0};
    assert_ok(receive(pair, &got));
    assert_true(slice_equal(buffer_slice(&got), expected));
}

static void send_batch(struct pair *pair, struct slice data)
{
    batch_add(&pair->batch, &data);
    assert_int_equal(data.len, 0);
    struct slice wire;
    assert_ok(records_seal(&pair->records, pair->aead, &pair->batch, &wire));
    BIO_write(SSL_get_rbio(pair->peer), wire.data, (int)wire.len);
}

static void assert_peer_reads(struct pair *pair, struct slice data)
{
    send_batch(pair, data);
    AUTO_BUFFER struct buffer got = {0};
    for (int len; (len = SSL_read(pair->peer, buffer_reserve(&got, 65536), 65536)) > 0;)
        buffer_commit(&got, (size_t)len);
    assert_int_equal(SSL_get_error(pair->peer, -1), SSL_ERROR_WANT_READ);
    assert_true(slice_equal(buffer_slice(&got), data));
}

static struct pair *connected(struct setup setup)
{
    struct pair *pair = pair_new(&setup);
    assert_ok(shake_hands(pair));
    assert_receives(pair, setup.we_are_client ? SLICE_LITERAL("") : SLICE_LITERAL("early")); /* Or two tickets. */
    return pair;
}

static void exchange_all_sizes(struct setup setup)
{
    static uint8_t data[BATCH_CAPACITY];
    static const size_t sizes[] = {1, 15, 16, 16382, 16383, 16384, 16385, 32766, 100000, BATCH_CAPACITY};
    for (size_t i = 0; i < sizeof(data); i++)
        data[i] = (uint8_t)(i % 5 == 0 ? 0 : i * 31 >> 3);
    AUTO(pair_free) struct pair *pair = connected(setup);
    for (size_t i = 0; i < ARRAY_LEN(sizes); i++) {
        assert_peer_reads(pair, slice_of(data, sizes[i]));
        assert_int_equal(SSL_write(pair->peer, data, (int)sizes[i]), sizes[i]);
        assert_receives(pair, slice_of(data, sizes[i]));
        assert_true(SSL_key_update(pair->peer, SSL_KEY_UPDATE_REQUESTED));
    }
}

TEST(every_role_suite_and_library_exchanges_data)
{
    static const char *const suites[] = {"TLS_AES_256_GCM_SHA384", "TLS_AES_128_GCM_SHA256"};
    const struct aead_library *libraries[] = {
        &aead_openssl,
#ifdef LATEEN_HAVE_GCRYPT
        &aead_gcrypt,
#endif
    };
    random_seed(1);
    for (size_t i = 0; i < 4 * ARRAY_LEN(libraries); i++)
        exchange_all_sizes(
            (struct setup){.we_are_client = i % 2, .suite = suites[i / 2 % 2], .library = libraries[i / 4]});
}

TEST(padding_is_removed_and_trailing_zeros_are_kept)
{
    for (size_t block = 2; block <= RECORD_MAX_PLAINTEXT; block *= 2) {
        AUTO(pair_free) struct pair *pair = connected((struct setup){.peer_padding = block});
        SSL_write(pair->peer, "ab\0\0", 4);
        collect_wire(pair);
        assert_true(pair->wire.len > block);
        assert_receives(pair, SLICE_LITERAL("ab\0\0"));
    }
}

static void count_key_updates(int sent, int version UNUSED, int type, const void *message, size_t len, SSL *ssl UNUSED,
                              void *count)
{
    if (!sent && type == SSL3_RT_HANDSHAKE && len > 0 && *(const uint8_t *)message == SSL3_MT_KEY_UPDATE)
        ++*(int *)count;
}

static void watch_key_updates(struct pair *pair, int *count)
{
    SSL_set_msg_callback(pair->peer, count_key_updates);
    SSL_set_msg_callback_arg(pair->peer, count);
}

TEST(a_key_update_is_answered_only_on_request)
{
    int updates = 0;
    AUTO(pair_free) struct pair *pair = connected((struct setup){.we_are_client = true});
    watch_key_updates(pair, &updates);
    for (int request = SSL_KEY_UPDATE_NOT_REQUESTED; request <= SSL_KEY_UPDATE_REQUESTED; request++) {
        SSL_key_update(pair->peer, request);
        SSL_write(pair->peer, "new", 3);
        assert_receives(pair, SLICE_LITERAL("new"));
        assert_int_equal(records_have_output(&pair->records), request);
        assert_peer_reads(pair, SLICE_LITERAL("reply"));
        assert_int_equal(updates, request);
    }
}

TEST(keys_are_updated_before_their_usage_limit)
{
    int updates = 0;
    AUTO(pair_free) struct pair *pair = connected((struct setup){0});
    watch_key_updates(pair, &updates);
    assert_in_range(pair->records.records_per_key + BATCH_RECORDS, 1, 23726566); /* 2^24.5 */
    pair->records.records_per_key = 10;
    for (int i = 0; i < 35; i++)
        assert_peer_reads(pair, SLICE_LITERAL("record"));
    assert_int_equal(updates, 3);
}

TEST(close_notify_passes_both_ways_after_the_data)
{
    AUTO(pair_free) struct pair *pair = connected((struct setup){0});
    SSL_write(pair->peer, "last", 4);
    SSL_shutdown(pair->peer);
    assert_receives(pair, SLICE_LITERAL("last"));
    assert_true(pair->records.peer_closed);

    records_close(&pair->records);
    send_batch(pair, SLICE_LITERAL("bye"));
    char got[8];
    assert_int_equal(SSL_read(pair->peer, got, sizeof(got)), 3);
    assert_int_equal(SSL_get_error(pair->peer, SSL_read(pair->peer, got, sizeof(got))), SSL_ERROR_ZERO_RETURN);
    send_batch(pair, SLICE_LITERAL("too late"));
    assert_int_equal(BIO_pending(SSL_get_rbio(pair->peer)), 0);
}

TEST(no_changed_bit_goes_unnoticed)
{
    AUTO(pair_free) struct pair *pair = connected((struct setup){0});
    SSL_write(pair->peer, "secret", 6);
    collect_wire(pair);
    for (size_t bit = 0; bit < pair->wire.len * 8; bit++) {
        struct records records = pair->records;
        AUTO_FREE uint8_t *copy = xmemdup(pair->wire.data, pair->wire.len);
        copy[bit / 8] ^= 1 << bit % 8;
        struct slice data;
        error_free(records_open(&records, pair->aead, &(struct slice){copy, pair->wire.len}, &data));
        assert_int_equal(data.len, 0);
    }
    assert_receives(pair, SLICE_LITERAL("secret"));
}

TEST(a_replayed_record_gets_an_alert_that_the_peer_understands)
{
    AUTO(pair_free) struct pair *pair = connected((struct setup){0});
    SSL_write(pair->peer, "once", 4);
    collect_wire(pair);
    AUTO_FREE uint8_t *copy = xmemdup(pair->wire.data, pair->wire.len);
    buffer_add(&pair->wire, slice_of(copy, pair->wire.len));
    AUTO_BUFFER struct buffer got = {0};
    assert_fails(receive(pair, &got), "fails authentication");
    assert_string_equal(buffer_text(&got), "once");

    send_batch(pair, SLICE_LITERAL(""));
    ERR_clear_error();
    assert_true(SSL_read(pair->peer, copy, 1) <= 0);
    assert_int_equal(ERR_GET_REASON(ERR_get_error()), SSL_R_SSLV3_ALERT_BAD_RECORD_MAC);
}

/* Seals what libssl never would, with the keys that the peer sends under. `inner` ends in its content type. */
static void forge(struct pair *pair, struct slice inner, uint64_t sequence)
{
    const struct record_keys *keys = &pair->records.receiving;
    size_t len = RECORD_HEADER_LEN + inner.len + AEAD_TAG_LEN;
    uint8_t *record = buffer_reserve(&pair->wire, len);
    store_be(record, RECORD_HEADER_LEN, 0x1703030000 + inner.len + AEAD_TAG_LEN);
    memcpy(record + RECORD_HEADER_LEN, inner.data, inner.len);
    struct aead_message message = {
        .header = {record, RECORD_HEADER_LEN}, .data = record + RECORD_HEADER_LEN, .len = inner.len};
    store_be(message.nonce + 4, 8, keys->sequence + sequence);
    for (size_t i = 0; i < AEAD_NONCE_LEN; i++)
        message.nonce[i] ^= keys->iv[i];
    assert_true(aead_seal(pair->aead, &keys->key, &message));
    buffer_commit(&pair->wire, len);
}

TEST(odd_records_are_judged_by_the_rfc)
{
    static uint8_t oversized[RECORD_MAX_PLAINTEXT + 2] = {'x', 0x17};
    const struct {
        const char *failure; /* Or NULL. */
        bool we_are_client;
        struct slice records[3];
    } cases[] = {
        {NULL, false, {SLICE_LITERAL("\x17"), SLICE_LITERAL("\x01\x5a\x15")}},
        {NULL, true, {SLICE_LITERAL("\x04\0\x16"), SLICE_LITERAL("\0\x02t\x16"), SLICE_LITERAL("t\x16")}},
        {NULL, false, {SLICE_LITERAL("\x18\0\0\x16"), SLICE_LITERAL("\x01\0\x16")}},
        {"unknown type", false, {SLICE_LITERAL("\0\0\0")}},
        {"unknown type", false, {SLICE_LITERAL("\x01\x14")}},
        {"oversized", false, {slice_of(oversized, sizeof(oversized))}},
        {"empty TLS handshake", false, {SLICE_LITERAL("\x16")}},
        {"unexpected TLS handshake", false, {SLICE_LITERAL("\x04\0\0\x01t\x16")}},
        {"unexpected TLS handshake", true, {SLICE_LITERAL("\x0d\0\0\x01t\x16")}},
        {"malformed TLS session ticket", true, {SLICE_LITERAL("\x04\xff\0\0\x16")}},
        {"within a TLS handshake message", true, {SLICE_LITERAL("\x04\0\0\x09t\x16"), SLICE_LITERAL("data\x17")}},
        {"malformed KeyUpdate", false, {SLICE_LITERAL("\x18\0\0\x01\x02\x16")}},
        {"malformed KeyUpdate", false, {SLICE_LITERAL("\x18\0\0\x02\0\0\x16")}},
        {"more in the record", false, {SLICE_LITERAL("\x18\0\0\x01\0\x18\x16")}},
        {"malformed TLS alert", false, {SLICE_LITERAL("\x02\x15")}},
        {"unknown CA", true, {SLICE_LITERAL("\x01\x30\x15")}},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO(pair_free) struct pair *pair = connected((struct setup){.we_are_client = cases[i].we_are_client});
        for (size_t j = 0; j < ARRAY_LEN(cases[i].records) && cases[i].records[j].len > 0; j++)
            forge(pair, cases[i].records[j], j);
        AUTO_BUFFER struct buffer got = {0};
        AUTO_ERROR struct error *error = receive(pair, &got);
        if (got.len > 0 || (cases[i].failure ? !error || !strstr(error->text, cases[i].failure) : error != NULL))
            fail_msg("case %zu: %s", i, error ? error->text : "no failure");
    }
}

TEST(a_flood_of_empty_records_is_refused)
{
    AUTO(pair_free) struct pair *pair = connected((struct setup){0});
    for (uint64_t i = 0; i < 1000; i++)
        forge(pair, SLICE_LITERAL("\x17"), i);
    AUTO_BUFFER struct buffer got = {0};
    assert_fails(receive(pair, &got), "too many TLS records without data");
}

TEST(unfit_peers_are_refused_with_the_reason)
{
    static const struct {
        struct setup setup;
        const char *reason;
    } cases[] = {
        {{.peer_is_foreign = true}, "not trusted"},
        {{.we_are_client = true, .peer_is_foreign = true}, "not trusted"},
        {{.peer_has_expired = true}, "expired"},
        {{.we_are_client = true, .peer_has_expired = true}, "expired"},
        {{.peer_identity = "spiffe://example.org.evil/ns/shop/sa/till"}, "another trust domain"},
        {{.peer_identity = "https://example.org/ns/shop/sa/till"}, "no SPIFFE identity"},
        {{.we_are_client = true, .peer_identity = OUR_IDENTITY}, "the peer is " OUR_IDENTITY},
        {{.peer_speaks_tls12 = true}, "unsupported protocol"},
        {{.suite = "TLS_CHACHA20_POLY1305_SHA256"}, "no shared cipher"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO(pair_free) struct pair *pair = pair_new(&cases[i].setup);
        assert_fails(shake_hands(pair), cases[i].reason);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_role_suite_and_library_exchanges_data),
        cmocka_unit_test(padding_is_removed_and_trailing_zeros_are_kept),
        cmocka_unit_test(a_key_update_is_answered_only_on_request),
        cmocka_unit_test(keys_are_updated_before_their_usage_limit),
        cmocka_unit_test(close_notify_passes_both_ways_after_the_data),
        cmocka_unit_test(no_changed_bit_goes_unnoticed),
        cmocka_unit_test(a_replayed_record_gets_an_alert_that_the_peer_understands),
        cmocka_unit_test(odd_records_are_judged_by_the_rfc),
        cmocka_unit_test(a_flood_of_empty_records_is_refused),
        cmocka_unit_test(unfit_peers_are_refused_with_the_reason),
    };
    return cmocka_run_group_tests(tests, make_roots, NULL);
}
