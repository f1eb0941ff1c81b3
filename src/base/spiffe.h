/* Workload identities: spiffe://<trust domain>/ns/<namespace>/sa/<service account>. */
#pragma once

#include "base/slice.h"

#define SPIFFE_SCHEME "spiffe://"

/* Room for a trust domain and an account of 255 bytes each, and a namespace of 63. */
enum { SPIFFE_MAX_LEN = 600 };

/* The parts borrow from the text that they came from. */
struct spiffe_id {
    struct slice trust_domain;
    struct slice namespace;
    struct slice service_account;
};

/* Fails for any other URI, and for a part that is empty or holds anything but visible ASCII. */
bool spiffe_parse(struct slice uri, struct spiffe_id *ret);
/* The caller frees the result. */
char *spiffe_format(const char *trust_domain, const char *namespace, const char *service_account) MUST_USE;
