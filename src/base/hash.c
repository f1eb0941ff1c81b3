#include "base/hash.h"

#include "base/random.h"

#include <endian.h>

static uint64_t table_key[2];

__attribute__((constructor)) static void choose_table_key(void)
{
    random_secret(table_key, sizeof(table_key));
}

static uint64_t rotate(uint64_t word, unsigned bits)
{
    return word << bits | word >> (64 - bits);
}

static inline void sip_round(uint64_t v[static 4])
{
    v[0] += v[1];
    v[2] += v[3];
    v[1] = rotate(v[1], 13) ^ v[0];
    v[3] = rotate(v[3], 16) ^ v[2];
    v[0] = rotate(v[0], 32) + v[3];
    v[2] += v[1];
    v[1] = rotate(v[1], 17) ^ v[2];
    v[3] = rotate(v[3], 21) ^ v[0];
    v[2] = rotate(v[2], 32);
}

static inline void absorb(uint64_t v[static 4], uint64_t word)
{
    v[3] ^= word;
    sip_round(v);
    v[0] ^= word;
}

static uint64_t siphash(uint64_t k0, uint64_t k1, struct slice bytes)
{
    uint64_t v[4] = {k0 ^ 0x736f6d6570736575, k1 ^ 0x646f72616e646f6d, k0 ^ 0x6c7967656e657261,
                     k1 ^ 0x7465646279746573};
    uint64_t last = (uint64_t)bytes.len << 56;
    for (struct slice block; slice_take(&bytes, 8, &block);) {
        uint64_t word;
        memcpy(&word, block.data, sizeof(word));
        absorb(v, le64toh(word));
    }
    for (size_t i = 0; i < bytes.len; i++)
        last |= (uint64_t)bytes.data[i] << (8 * i);
    absorb(v, last);
    v[2] ^= 0xff;
    for (int i = 0; i < 3; i++)
        sip_round(v);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

uint64_t hash_for_table(struct slice bytes)
{
    return siphash(table_key[0], table_key[1], bytes);
}

uint64_t hash_stable(struct slice bytes)
{
    return siphash(0, 0, bytes);
}
