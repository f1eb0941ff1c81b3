/* Which identity a caller may be certified as. No I/O. */
#pragma once

#include "control/settings.h"
#include "kube/store.h"

/* `wanted` is NULL for the caller's own identity. EACCES is final; ENOENT may mend when the translator learns of a new
 * pod. The caller frees *ret_identity. */
struct error *entitlement_check(const struct control_settings *settings, const struct translator *translator,
                                const struct token_owner *caller, const char *wanted, char **ret_identity) MUST_USE;
