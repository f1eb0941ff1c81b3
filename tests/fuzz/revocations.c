/* Revocation lists in PEM or DER, and a saved chain that is checked against them. */
#include "fuzz.h"

#include "hbone/revocations.h"

#include <openssl/err.h>

void fuzz(struct slice input)
{
    struct revocations *revocations = NULL;
    if (succeeds(revocations_parse(input, &revocations))) {
        CHECK(!revocations_cover(revocations, (struct slice){0}));
        CHECK(!revocations_cover(revocations, input) || revocations_count(revocations) > 0);
        revocations_free(revocations);
    }
    CHECK(ERR_peek_error() == 0); /* One that is left would be blamed on the thread's next handshake. */
}
