/* Requests to one API server. The client adds credentials, renews them after a 401, waits as Retry-After asks, and
 * parses the answers. Callbacks come only from the loop, and may not free the client. */
#pragma once

#include "kube/api/access/access.h"
#include "kube/api/splitter.h"

struct api_client;
struct api_request;
struct credentials;
struct event_base;

/* Takes what `access` holds. */
struct error *api_client_open(struct event_base *loop, struct api_access *access, bool may_prompt,
                              struct api_client **ret) MUST_USE;
void api_client_free(struct api_client *client); /* Its requests must have ended. */

const struct api_access *api_client_access(const struct api_client *client);
const struct credentials *api_client_credentials(const struct api_client *client);

struct api_request_options {
    const char *method;
    const char *path;
    const char *content_type; /* With `body`. */
    const json_t *body;
    enum body_shape shape;
    bool is_repeatable;      /* It does no harm to send it again when its answer was lost. */
    int64_t answer_limit_ms; /* Until the answer begins, over all attempts. Waiting for credentials does not count. */
    int64_t body_limit_ms;   /* From then to its end. */
};

/* All is borrowed. */
struct api_result {
    /* NULL for a 2xx that was read to its end. The code is EBADMSG for an answer that makes no sense, and otherwise as
     * api_refusal gives it, or EIO or ETIMEDOUT. */
    const struct error *error;
    int status;         /* Zero if the server gave none. */
    const json_t *body; /* The object, the list without its items, or a refusal's Status. May be NULL after an error. */
    int64_t retry_after_ms;
};

struct api_handler {
    void (*accepted)(void *context); /* May be NULL. The status is 2xx. */
    /* An item of a list, or an event, which it may change. It returns false to end the request without `done`. */
    bool (*piece)(void *context, json_t *value);
    void (*done)(void *context, const struct api_result *result); /* The handle is gone by then. */
    void (*text)(void *context, struct slice bytes); /* If set, the body of BODY_EVENTS comes here, and is not JSON. */
};

/* Copies the path and the body. The other strings, and the handler, are borrowed. */
struct api_request *api_request_start(struct api_client *client, const struct api_request_options *options,
                                      const struct api_handler *handler, void *context) ALLOCATES;
/* Not from the request's own callbacks. Accepts NULL. */
void api_request_cancel(struct api_request *request);
