/* Certificate revocation lists, and what a tunnel keeps of its peer's chain to be checked against later ones.
 *
 * The lists come from the operator, as the roots do, so their signatures and dates are not checked: an expired list
 * still counts, and a certificate that no list covers passes. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <openssl/x509.h>

/* Immutable, so any thread may read it. */
struct revocations;

/* Any number of lists in PEM, or one in DER. Nothing at all revokes nothing. */
struct error *revocations_parse(struct slice content, struct revocations **ret) MUST_USE;
void revocations_free(struct revocations *revocations); /* Accepts NULL. */
size_t revocations_count(const struct revocations *revocations);

/* Appends a few bytes that name the certificate by its issuer and serial number. They are the same in every release. */
void revocations_add_mark(const X509 *certificate, struct buffer *marks);
/* Whether any of the marked certificates is revoked. `revocations` may be NULL. */
bool revocations_cover(const struct revocations *revocations, struct slice marks);
