#include "hbone/tls/aead.h"

#include <gcrypt.h>
#include <pthread.h>

static void start_library(void)
{
    gcry_check_version(NULL);
    /* Its locked pool needs a privilege, and closing a handle wipes it either way. */
    gcry_control(GCRYCTL_DISABLE_SECMEM, 0);
    gcry_control(GCRYCTL_INITIALIZATION_FINISHED, 0);
}

static void *cipher_new(size_t key_len)
{
    static pthread_once_t started = PTHREAD_ONCE_INIT;
    pthread_once(&started, start_library);
    gcry_cipher_hd_t cipher;
    int kind = key_len == AEAD_MAX_KEY_LEN ? GCRY_CIPHER_AES256 : GCRY_CIPHER_AES128;
    return gcry_cipher_open(&cipher, kind, GCRY_CIPHER_MODE_GCM, 0) ? NULL : cipher;
}

static void cipher_free(void *cipher)
{
    gcry_cipher_close(cipher);
}

static bool set_key(void *cipher, const struct aead_key *key)
{
    return !gcry_cipher_setkey(cipher, key->bytes, key->len);
}

static bool begin(gcry_cipher_hd_t cipher, const struct aead_message *message)
{
    return !gcry_cipher_setiv(cipher, message->nonce, AEAD_NONCE_LEN) &&
           !gcry_cipher_authenticate(cipher, message->header.data, message->header.len);
}

static bool seal(void *cipher, const struct aead_message *message)
{
    return begin(cipher, message) && !gcry_cipher_encrypt(cipher, message->data, message->len, NULL, 0) &&
           !gcry_cipher_gettag(cipher, message->data + message->len, AEAD_TAG_LEN);
}

static bool open(void *cipher, const struct aead_message *message)
{
    return begin(cipher, message) && !gcry_cipher_decrypt(cipher, message->data, message->len, NULL, 0) &&
           !gcry_cipher_checktag(cipher, message->data + message->len, AEAD_TAG_LEN);
}

const struct aead_library aead_gcrypt = {cipher_new, cipher_free, set_key, seal, open};
