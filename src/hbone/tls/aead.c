#include "hbone/tls/aead.h"

#include <openssl/crypto.h>

#if defined(LATEEN_HAVE_GCRYPT) && defined(__x86_64__)
#include <cpuid.h>

/* libgcrypt wins by using the 256-bit AES instructions, which OpenSSL leaves to processors with AVX-512. */
const struct aead_library *aead_fastest_library(void)
{
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (ecx & bit_VAES) ? &aead_gcrypt : &aead_openssl;
}
#else
const struct aead_library *aead_fastest_library(void)
{
    return &aead_openssl;
}
#endif

struct keyed_cipher {
    void *cipher;
    struct aead_key key;
};

struct aead {
    const struct aead_library *library;
    struct keyed_cipher by_length[2];
};

struct aead *aead_new(const struct aead_library *library)
{
    struct aead *aead = NEW(struct aead);
    aead->library = library;
    return aead;
}

void aead_forget(struct aead *aead)
{
    for (size_t i = 0; i < ARRAY_LEN(aead->by_length); i++) {
        if (aead->by_length[i].cipher)
            aead->library->cipher_free(aead->by_length[i].cipher);
    }
    explicit_bzero(aead->by_length, sizeof(aead->by_length));
}

void aead_free(struct aead *aead)
{
    if (!aead)
        return;
    aead_forget(aead);
    free(aead);
}

static void *cipher_for(struct aead *aead, const struct aead_key *key)
{
    struct keyed_cipher *slot = &aead->by_length[key->len == AEAD_MAX_KEY_LEN];
    if (slot->key.len != 0 && CRYPTO_memcmp(slot->key.bytes, key->bytes, key->len) == 0)
        return slot->cipher;
    slot->key.len = 0;
    if (!slot->cipher)
        slot->cipher = aead->library->cipher_new(key->len);
    if (!slot->cipher || !aead->library->set_key(slot->cipher, key))
        return NULL;
    slot->key = *key;
    return slot->cipher;
}

bool aead_seal(struct aead *aead, const struct aead_key *key, const struct aead_message *message)
{
    void *cipher = cipher_for(aead, key);
    return cipher && aead->library->seal(cipher, message);
}

bool aead_open(struct aead *aead, const struct aead_key *key, const struct aead_message *message)
{
    void *cipher = cipher_for(aead, key);
    return cipher && aead->library->open(cipher, message);
}
