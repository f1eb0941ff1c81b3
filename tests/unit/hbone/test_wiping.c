/* Searches the process's memory, freed or not, for the keys of a tunnel that has ended. Both ends are Lateen's. */
#include "../unit.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "hbone/tls/handshake.h"
#include "net/x509.h"

#include <fcntl.h>
#include <openssl/core_names.h>

enum {
    KEY_LEN = 32,           /* All of an AES or P-256 key, and enough of a traffic secret. */
    MAX_MAPPING = 64 * MIB, /* Those that are larger are a sanitizer's shadow. */
};

struct end {
    struct handshake *handshake;
    struct records records;
    struct aead *aead;
    struct buffer inbox;
};

struct wanted {
    const char *name;
    uint8_t bytes[KEY_LEN];
};

/* Through the kernel, since a sanitizer forbids reading freed memory. */
static bool mapping_holds(uintptr_t start, uintptr_t end, const uint8_t *bytes)
{
    AUTO_CLOSE int memory = open("/proc/self/mem", O_RDONLY | O_CLOEXEC);
    AUTO_SECRET_BUFFER struct buffer copy = {0};
    uint8_t *data = buffer_reserve(&copy, end - start);
    assert_return_code(memory, errno);
    ssize_t len = pread(memory, data, end - start, (off_t)start); /* It may have been unmapped since it was listed. */
    for (uint8_t *at = data; len > 0 && (at = memmem(at, data + len - at, bytes, KEY_LEN)); at++) {
        if (start + (at - data) != (uintptr_t)bytes)
            return true;
    }
    return false;
}

/* The stack is left out: the dynamic linker and the kernel spill registers there. */
static bool memory_holds(const uint8_t *bytes)
{
    AUTO_BUFFER struct buffer maps = {0};
    assert_ok(file_read("/proc/self/maps", MIB, &maps));
    for (struct slice rest = buffer_slice(&maps), line; slice_take_until(&rest, '\n', &line);) {
        char *at;
        uintptr_t start = strtoull((const char *)line.data, &at, 16), end = strtoull(at + 1, &at, 16);
        bool is_searched =
            strncmp(at, " rw", 3) == 0 && end - start <= MAX_MAPPING && !slice_ends_with(line, "[stack]");
        if (is_searched && mapping_holds(start, end, bytes))
            return true;
    }
    return false;
}

static void assert_in_memory(const struct wanted *wanted, size_t count, bool expected)
{
    for (size_t i = 0; i < count; i++) {
        if (memory_holds(wanted[i].bytes) != expected)
            fail_msg("%s is %s", wanted[i].name, expected ? "not found while it is in use" : "still in memory");
    }
}

/* Self-signed, and its own root. */
static struct hbone_credentials *new_credentials(uint8_t ret_key[KEY_LEN])
{
    const struct x509_profile profile = {.common_name = "cart",
                                         .uri = "spiffe://example.org/ns/shop/sa/cart",
                                         .not_before_ms = clock_wall_ms() - HOURS(1),
                                         .not_after_ms = clock_wall_ms() + HOURS(1)};
    AUTO(EVP_PKEY_free) EVP_PKEY *key = NULL;
    AUTO(x509_list_free) x509_list *roots = sk_X509_new_null();
    X509 *leaf = NULL;
    struct hbone_credentials *credentials = NULL;
    assert_ok(x509_key_generate(&key));
    assert_ok(x509_issue(&profile, key, NULL, key, &leaf));
    assert_true(sk_X509_push(roots, leaf));
    AUTO(X509_STORE_free) X509_STORE *trust = x509_store_new(roots);
    assert_ok(hbone_credentials_new(key, leaf, NULL, trust, &credentials));
    OSSL_PARAM in_native_order[] = {OSSL_PARAM_BN(OSSL_PKEY_PARAM_PRIV_KEY, ret_key, KEY_LEN), OSSL_PARAM_END};
    assert_true(EVP_PKEY_get_params(key, in_native_order));
    return credentials;
}

static bool accept_anyone(const void *context UNUSED, const struct spiffe_id *identity UNUSED)
{
    return true;
}

static void shake_hands(struct hbone_credentials *credentials, struct end ends[2])
{
    assert_ok(handshake_new_client(credentials, accept_anyone, NULL, &ends[0].handshake));
    assert_ok(handshake_new_server(credentials, &ends[1].handshake));
    for (int flight = 0; flight < 4; flight++) {
        struct end *end = &ends[flight % 2];
        struct slice in = buffer_slice(&end->inbox);
        assert_ok(handshake_advance(end->handshake, &in, &ends[1 - flight % 2].inbox));
        buffer_done(&end->inbox);
    }
    for (struct end *end = ends; end < ends + 2; end++) {
        struct handshake_peer peer;
        assert_ok(handshake_take_result(end->handshake, &end->records, &peer));
        handshake_peer_done(&peer);
        handshake_free(end->handshake);
    }
}

static void send_record(struct end *from, struct end *to)
{
    static struct batch batch;
    struct slice data = SLICE_LITERAL("hello"), wire;
    batch_add(&batch, &data);
    assert_ok(records_seal(&from->records, from->aead, &batch, &wire));
    assert_ok(records_open(&to->records, to->aead, &wire, &data));
    assert_true(slice_is(data, "hello"));
}

static void check_tunnel(const struct aead_library *library)
{
    static struct wanted wanted[] = {{.name = "the workload's key"},
                                     {.name = "the client's secret"},
                                     {.name = "the server's secret"},
                                     {.name = "the client's traffic key"},
                                     {.name = "the server's traffic key"}};
    static struct end ends[2];
    struct hbone_credentials *credentials = new_credentials(wanted[0].bytes);
    shake_hands(credentials, ends);
    for (size_t i = 0; i < 2; i++) {
        ends[i].aead = aead_new(library);
        memcpy(wanted[1 + i].bytes, ends[i].records.sending.secret, KEY_LEN);
        memcpy(wanted[3 + i].bytes, ends[i].records.sending.key.bytes, KEY_LEN);
    }
    send_record(&ends[0], &ends[1]);
    send_record(&ends[1], &ends[0]);
    assert_in_memory(wanted, ARRAY_LEN(wanted), true);

    hbone_credentials_unref(credentials);
    for (size_t i = 0; i < 2; i++) {
        records_wipe(&ends[i].records);
        aead_free(ends[i].aead);
    }
    assert_in_memory(wanted, ARRAY_LEN(wanted), false);
}

TEST(no_key_outlives_its_tunnel)
{
    check_tunnel(&aead_openssl);
#ifdef LATEEN_HAVE_GCRYPT
    check_tunnel(&aead_gcrypt);
#endif
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_key_outlives_its_tunnel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
