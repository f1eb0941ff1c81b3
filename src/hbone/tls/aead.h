/* AES-GCM in place, from whichever library is faster on this processor.
 *
 * A context belongs to one thread and serves all of its tunnels: expanding a key costs less than a system call,
 * and an idle tunnel then holds nothing but the key's bytes. */
#pragma once

#include "base/memory.h"
#include "base/slice.h"

enum { AEAD_MAX_KEY_LEN = 32, AEAD_NONCE_LEN = 12, AEAD_TAG_LEN = 16 };

struct aead_key {
    uint8_t len; /* 16 or 32. */
    uint8_t bytes[AEAD_MAX_KEY_LEN];
};

struct aead_message {
    uint8_t nonce[AEAD_NONCE_LEN];
    struct slice header; /* Authenticated, but not encrypted. */
    uint8_t *data;       /* The tag follows these `len` bytes. */
    size_t len;
};

struct aead_library {
    void *(*cipher_new)(size_t key_len); /* NULL if the library refuses. */
    void (*cipher_free)(void *cipher);
    bool (*set_key)(void *cipher, const struct aead_key *key);
    bool (*seal)(void *cipher, const struct aead_message *message);
    bool (*open)(void *cipher, const struct aead_message *message);
};

extern const struct aead_library aead_openssl;
#ifdef LATEEN_HAVE_GCRYPT
extern const struct aead_library aead_gcrypt;
#endif
const struct aead_library *aead_fastest_library(void);

struct aead;

struct aead *aead_new(const struct aead_library *library) ALLOCATES;
void aead_free(struct aead *aead); /* Accepts NULL. */
/* Wipes the key that was used last. */
void aead_forget(struct aead *aead);

bool aead_seal(struct aead *aead, const struct aead_key *key, const struct aead_message *message) MUST_USE;
/* After a failure the data is garbage. */
bool aead_open(struct aead *aead, const struct aead_key *key, const struct aead_message *message) MUST_USE;
