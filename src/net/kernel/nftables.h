/* Looks at the nftables of one network namespace and makes small changes, over netlink. That takes microseconds, where
 * running nft takes milliseconds, and needs no program on the node. Removing what is not there is a success. */
#pragma once

#include "base/error.h"
#include "base/slice.h"

#include <stdbool.h>
#include <stdint.h>

struct nftables;

struct nft_table {
    uint8_t family; /* An NFPROTO value. */
    const char *name;
};

/* Accepts NETNS_CURRENT. The handle keeps the namespace alive, and belongs to one thread at a time. */
struct error *nftables_open(int netns_fd, struct nftables **ret) MUST_USE;
void nftables_close(struct nftables *nftables); /* Accepts NULL. */
DEFINE_AUTO(struct nftables *, nftables_close)
#define AUTO_NFTABLES AUTO(nftables_close)

struct error *nftables_has_chain(struct nftables *nftables, struct nft_table table, const char *chain, bool *ret)
    MUST_USE;
/* A number that changes with the table's flags, its rules or the members of `sets`, which ends with NULL. It is zero
 * if the table has no rule. The rules must not count packets. */
struct error *nftables_fingerprint(struct nftables *nftables, struct nft_table table, const char *const *sets,
                                   uint64_t *ret) MUST_USE;

/* Makes the table and a set of AF_INET or AF_INET6 addresses, if they are missing. The set has no user data. */
struct error *nftables_add_address_set(struct nftables *nftables, struct nft_table table, const char *set, int family)
    MUST_USE;
/* Whether the set is there with user data, which nft gives to each that it makes. */
struct error *nftables_set_has_user_data(struct nftables *nftables, struct nft_table table, const char *set, bool *ret)
    MUST_USE;
/* The set must exist, and may have the member already. */
struct error *nftables_add_member(struct nftables *nftables, struct nft_table table, const char *set, struct slice key)
    MUST_USE;

struct error *nftables_flush_chain(struct nftables *nftables, struct nft_table table, const char *chain) MUST_USE;
/* Along with the rules that jump to it. */
struct error *nftables_delete_chain(struct nftables *nftables, struct nft_table table, const char *chain) MUST_USE;
struct error *nftables_delete_table(struct nftables *nftables, struct nft_table table) MUST_USE;
