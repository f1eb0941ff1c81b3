/* One HTTP exchange with a pod's port, inside Kubernetes' port forwarding over a WebSocket (v4.channel.k8s.io). No I/O.
 *
 * Each message begins with the number of its channel: 0 for the connection's bytes, 1 for the runtime's complaint. The
 * first two bytes on either channel repeat the port. */
#pragma once

#include "base/buffer.h"
#include "net/http_response.h"

#define FORWARD_MAX_ANSWER_BYTES (1024 * MIB) /* The dump of a million workloads takes 700 MiB. */

/* Zeroed, with the first two set, is new. */
struct conversation {
    const char *key;      /* The Sec-WebSocket-Key that was sent. */
    struct slice request; /* For the pod. */
    struct buffer input, channels[2];
    bool is_upgraded, is_over;
    uint8_t channel;               /* Of the message that is arriving. */
    struct http_response response; /* The pod's, once it is over. */
};

/* Takes what has come from the API server, where nothing means the end, and appends what must be sent to `out`. */
struct error *conversation_take(struct conversation *conversation, struct slice bytes, struct buffer *out) MUST_USE;
void conversation_done(struct conversation *conversation);
