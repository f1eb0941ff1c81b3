/* One certificate's way from the CA: the request, the checks on what comes back, and when to ask again. No I/O. */
#pragma once

#include "base/json.h"
#include "net/x509.h"

/* Makes a new key, and appends the message that asks the CA to certify it as `identity`. */
struct error *certificate_request(const char *identity, bool is_own, int64_t life_ms, struct buffer *out,
                                  EVP_PKEY **ret_key) MUST_USE;

/* Zeroed is none. */
struct certificate {
    X509 *leaf;
    x509_list *intermediates; /* May be NULL. */
    x509_list *roots;
    X509_STORE *trust;  /* The same roots, for handshakes. */
    int64_t expires_ms; /* Wall clock: the leaf's end, or an intermediate's if that comes first. */
};

/* Accepts the CA's response only if it certifies `key` as `identity`, is valid now, and leads to the roots that came
 * with it. `certificate` starts zeroed, and needs certificate_done even after a failure. */
struct error *certificate_read_response(struct slice response, const char *identity, const EVP_PKEY *key,
                                        struct certificate *certificate) MUST_USE;
/* Nearly all have the same authorities, and each copy of one takes 5 KiB. */
void certificate_share_authorities(struct certificate *certificate, const struct certificate *other);
/* Adds its chain and its roots, as in config_dump. */
void certificate_add_to_json(const struct certificate *certificate, json_t *object);
void certificate_done(struct certificate *certificate); /* Leaves it zeroed. */
#define AUTO_CERTIFICATE __attribute__((cleanup(certificate_done)))

/* A moment on both clocks. The monotonic one stops during a suspend, and the wall clock can be set back, so a moment
 * has come as soon as either says so. Zeroed is long past. */
struct moment {
    int64_t wall_ms;
    int64_t monotonic_ms;
};

struct moment moment_now(void);
struct moment moment_after(struct moment start, int64_t delay_ms);
int64_t moment_remaining_ms(struct moment moment, struct moment now); /* Zero once it has come. */

/* How long to keep a certificate that has this long left, before asking for the next. */
int64_t certificate_renewal_delay_ms(int64_t remaining_ms);
