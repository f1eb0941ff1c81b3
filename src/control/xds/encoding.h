/* The pieces from which delta xDS responses are joined. Each is itself a DeltaResponse. */
#pragma once

#include "net/blob.h"
#include "proto/xds.pb-c.h"

struct blob *xds_encode(const Xds__DeltaResponse *response) ALLOCATES;
struct blob *xds_encode_resource(const char *type_url, const char *name, const char *version, struct slice content)
    ALLOCATES;
struct blob *xds_encode_removal(const char *name) ALLOCATES;
struct blob *xds_encode_envelope(const char *type_url, uint64_t nonce, bool ends_push) ALLOCATES;
