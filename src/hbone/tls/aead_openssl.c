#include "hbone/tls/aead.h"

#include <openssl/evp.h>

static void cipher_free(void *cipher)
{
    EVP_CIPHER_CTX_free(cipher);
}

static void *cipher_new(size_t key_len)
{
    EVP_CIPHER_CTX *cipher = must_allocate(EVP_CIPHER_CTX_new());
    const EVP_CIPHER *kind = key_len == AEAD_MAX_KEY_LEN ? EVP_aes_256_gcm() : EVP_aes_128_gcm();
    if (EVP_CipherInit_ex2(cipher, kind, NULL, NULL, 1, NULL))
        return cipher;
    cipher_free(cipher);
    return NULL;
}

static bool set_key(void *cipher, const struct aead_key *key)
{
    return EVP_CipherInit_ex2(cipher, NULL, key->bytes, NULL, -1, NULL);
}

static bool transform(EVP_CIPHER_CTX *cipher, const struct aead_message *message, bool sealing)
{
    int len;
    return EVP_CipherInit_ex2(cipher, NULL, NULL, message->nonce, sealing, NULL) &&
           EVP_CipherUpdate(cipher, NULL, &len, message->header.data, (int)message->header.len) &&
           EVP_CipherUpdate(cipher, message->data, &len, message->data, (int)message->len);
}

static bool seal(void *cipher, const struct aead_message *message)
{
    int len;
    uint8_t *tag = message->data + message->len;
    return transform(cipher, message, true) && EVP_CipherFinal_ex(cipher, tag, &len) &&
           EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, AEAD_TAG_LEN, tag) > 0;
}

static bool open(void *cipher, const struct aead_message *message)
{
    int len;
    uint8_t *tag = message->data + message->len;
    return transform(cipher, message, false) &&
           EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, AEAD_TAG_LEN, tag) > 0 &&
           EVP_CipherFinal_ex(cipher, tag, &len);
}

const struct aead_library aead_openssl = {cipher_new, cipher_free, set_key, seal, open};
