/* Makes one HTTP request to a port on a pod's loopback, as through `kubectl port-forward`. */
#pragma once

#include "kube/api/client.h"
#include "net/http_response.h"

/* Borrowed only while it is being started. */
struct forward_request {
    const char *namespace, *pod;
    uint16_t port;
    struct slice bytes; /* A whole request in HTTP/1.0. */
};

/* Comes once, from the loop, with either an error or a response. Both are borrowed. */
typedef void forward_done_fn(void *context, const struct error *error, const struct http_response *response);

/* It uses the client's credentials as they are, so one of its own requests must have succeeded shortly before. */
void forward_start(struct event_base *loop, const struct api_client *client, const struct forward_request *request,
                   forward_done_fn *done, void *context);
