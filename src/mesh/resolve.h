/* Which DNS names the mesh answers, and with what. Pure, and allocates nothing. */
#pragma once

#include "mesh/index.h"

enum {
    RESOLVE_TTL_SECONDS = 30,
    RESOLVE_MAX_NAME_LEN = 253,
};

struct name_query {
    struct slice name; /* Dotted, in any case, with or without the final dot. */
    int family;        /* AF_INET or AF_INET6. */
    const struct workload *client;
    const char *cluster_domain;
    const char *preferred_namespace; /* May be NULL. */
    uint64_t random;                 /* Decides the order of the addresses. */
};

struct name_answer {
    const struct service *service; /* Borrowed from the index. */
    /* Unless this is empty, a CNAME leads from the asked name to it, and it owns the addresses. No final dot. */
    char alias[RESOLVE_MAX_NAME_LEN + 1];
    size_t address_count; /* May be 0: the name exists, but not in this family. */
};

/* Returns false if the name is not the mesh's, and the query should be forwarded. Otherwise `addresses` is filled in
 * random order; if there are more than `capacity`, with a fair sample of them. */
bool mesh_resolve(const struct mesh_index *mesh, const struct name_query *query, struct ip_addr *addresses,
                  size_t capacity, struct name_answer *ret);
