/* The token and the client certificate of the moment, from a kubeconfig's text, its files or its plugin. */
#pragma once

#include "kube/api/access/access.h"

struct credentials;
struct event_base;

/* Ends a renewal; comes from the loop. After an error, which is borrowed, there are no credentials to use. */
typedef void credentials_fn(void *context, const struct error *error);

/* `access` is borrowed. */
struct credentials *credentials_new(struct event_base *loop, const struct api_access *access, bool may_prompt,
                                    credentials_fn *renewed, void *context) ALLOCATES;
void credentials_free(struct credentials *credentials);

/* If they are not fresh, starts to renew them, and `renewed` will be called. */
bool credentials_prepare(struct credentials *credentials);

/* Borrowed until the next renewal, and empty if there is none. */
const char *credentials_authorization(const struct credentials *credentials);
struct slice credentials_identity(const struct credentials *credentials);

/* Changes whenever either of those does. */
uint64_t credentials_version(const struct credentials *credentials);
/* The server did not accept that version. */
void credentials_refused(struct credentials *credentials, uint64_t version);
