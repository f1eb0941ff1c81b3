/* Tells the node's proxies which pods to serve. The caller says what should be; the server sends each proxy a
 * snapshot when it connects, and then the changes. New pods go to the newest proxy alone, and withdrawals to all. */
#pragma once

#include "agent/zds/requests.h"
#include "base/error.h"

struct event_base;
struct zds_server;

enum offer_state {
    OFFER_NONE,
    OFFER_KEPT,    /* There is no namespace to offer, but a proxy that has the pod is to keep it. */
    OFFER_WAITING, /* For a proxy, or for its answer. */
    OFFER_SERVED,  /* The newest proxy listens in the pod. */
    OFFER_REFUSED,
    OFFER_WITHDRAWING, /* A proxy may still have the pod. */
};

/* Whether proxies are meant to have the pod. */
static inline bool offer_stands(enum offer_state state)
{
    return state != OFFER_NONE && state != OFFER_WITHDRAWING;
}

struct zds_options {
    const char *path;
    int64_t answer_limit_ms; /* A proxy that takes longer over its hello or an answer is disconnected. */
    /* With no proxy connected, one may yet be running. Withdrawals wait this long for it to come back. */
    int64_t absence_limit_ms;
    /* The state of some offer, or the number of proxies, has changed. It may only note that. */
    void (*changed)(void *context);
    void *context;
};

struct error *zds_server_open(struct event_base *loop, const struct zds_options *options, struct zds_server **ret)
    MUST_USE;
/* Call once every pod is offered or kept, since a proxy stops the pods that its snapshot lacks. */
void zds_server_start(struct zds_server *server);
void zds_server_free(struct zds_server *server); /* Proxies keep their pods. Accepts NULL. */

/* Sends the pod even if it has been sent before. Borrows its namespace until the next offer, keep or withdrawal of this
 * UID. Fails if its names do not fit in a message. */
struct error *zds_server_offer(struct zds_server *server, const struct zds_pod *pod) MUST_USE;
void zds_server_keep(struct zds_server *server, const char *uid);
void zds_server_withdraw(struct zds_server *server, const char *uid);

enum offer_state zds_server_state(const struct zds_server *server, const char *uid);
/* What the proxy said, for an offer that is refused. Borrowed until the loop runs again. */
const char *zds_server_refusal(const struct zds_server *server, const char *uid);
size_t zds_server_count_proxies(const struct zds_server *server);
