/* One candidate's view of a Lease. Pure: times are those of the caller's monotonic clock.
 *
 * A rival's lease has run out when this candidate has itself seen it unchanged for the whole duration. The leader
 * counts half of that from before it sent its renewal, so it has stopped before any other starts. */
#pragma once

#include "kube/kind.h"

/* Set the first three, and zero the rest. */
struct election {
    struct object_ref ref;
    const char *identity;
    uint32_t duration_s;

    json_t *seen_spec;
    int64_t taken_until_ms; /* By a rival. */
    int64_t leads_until_ms;
};

void election_done(struct election *election);

/* Takes in the Lease as it was just read, or NULL if there is none. Returns what to write in order to lead, which the
 * caller owns, or NULL if a rival holds it. `wall_ms` only goes into the text. */
json_t *election_consider(struct election *election, const json_t *lease, int64_t now_ms, int64_t wall_ms) MUST_USE;
/* That write succeeded. */
void election_won(struct election *election, int64_t sent_ms);
bool election_leads(const struct election *election, int64_t now_ms);
/* What to write so that a rival need not wait, or NULL if the Lease is not this candidate's. */
json_t *election_resign(const struct election *election, const json_t *lease) MUST_USE;
