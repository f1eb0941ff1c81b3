/* What an outbound connection remembers until it is open, so that each attempt goes somewhere new. No I/O. */
#pragma once

#include "mesh/route.h"
#include "proxy/path/connection/suspects.h"

enum {
    MAX_ENDPOINTS_TRIED = 3,
    MAX_ATTEMPTS = 6, /* Also those that found a tunnel stale, full or going away. */
};

/* What may still save a connection that has sent nothing. */
enum remedy { REMEDY_NONE, REMEDY_TRY_AGAIN, REMEDY_OTHER_ENDPOINT };

struct attempts {
    const struct workload *failed[MAX_ENDPOINTS_TRIED]; /* Held. */
    size_t failed_count;
    unsigned count;
    int64_t began_ms; /* Of the present one. */
    bool was_audited;
    uint64_t random;        /* Stays while the connection is parked, so that it waits for one host name only. */
    uint64_t turn;          /* Among a host name's addresses. */
    size_t other_addresses; /* Of that host name, beside the one being tried. */
    unsigned addresses_tried;
    bool tunnel_was_proven;         /* It had worked before this connection joined it. */
    struct connection *other_layer; /* While neither is open. */
};

struct attempts *attempts_new(int64_t now_ms) ALLOCATES;
void attempts_free(struct attempts *attempts);

/* Never to an endpoint that has failed this connection, and to a suspect only if nothing else is left. */
struct route attempts_choose_route(const struct attempts *attempts, struct suspects **suspects, int64_t now_ms,
                                   const struct mesh_index *mesh, struct route_request request);
/* Counts the attempt that has failed, and says whether to make another. `endpoint` is NULL outside the mesh. */
bool attempts_note_failure(struct attempts *attempts, struct suspects **suspects, int64_t now_ms,
                           const struct workload *endpoint, enum remedy remedy);

/* A pooled tunnel can die unnoticed, as when the peer restarts, and that says nothing against the endpoint. */
static inline enum remedy attempts_remedy_for_lost_tunnel(const struct attempts *attempts)
{
    return attempts->tunnel_was_proven ? REMEDY_TRY_AGAIN : REMEDY_OTHER_ENDPOINT;
}
