/* Service-account tokens of a directory store: claims, signed with a key that only the store's owner can read. */
#pragma once

#include "kube/directory/batch.h"

/* As directory_issue_token. The batch holds the lock while the key is made. */
struct error *token_issue(const char *root, const struct batch *batch, struct object_ref pod_ref, const char *audience,
                          int64_t lifetime_ms, char **ret_token) MUST_USE;
/* Gives the claims: "namespace", "account", "pod" and "podUid", among others. EACCES means that it was refused. */
struct error *token_review(const char *root, struct slice token, const char *audience, json_t **ret_claims) MUST_USE;
