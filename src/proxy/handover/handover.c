#include "proxy/handover/handover.h"

#include "base/backoff.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/metrics.h"
#include "net/kernel/unix_socket.h"
#include "net/loop.h"
#include "proxy/handover/giver.h"
#include "proxy/handover/taker.h"

enum {
    SOCKET_TYPE = SOCK_SEQPACKET | SOCK_NONBLOCK,
    FIRST_RETRY_MS = 250,
    LONGEST_RETRY_MS = 15000,
    FAILURES_BEFORE_DRAIN = 3,
    LAST_DNS_MS = 2000, /* For the answers to queries that the old proxy had relayed. */
    SUCCESSOR_CHECK_MS = 500,
};

struct handover {
    struct event_base *loop;
    struct handover_options options;
    struct timer *timer;
    struct backoff backoff;
    unsigned failures;
    struct taker *taker;
    struct giver *giver;
    bool has_given;
    char *obstacle;
    int64_t pause_ms; /* Negative unless this process took over from another. */
};

/* Takes over `text`, which may be NULL. */
static void set_obstacle(struct handover *handover, char *text)
{
    free(handover->obstacle);
    handover->obstacle = text;
}

static void on_given(void *context)
{
    struct handover *handover = context;
    handover->has_given = true;
    pods_drop_pending(handover->options.pods);
    set_obstacle(handover, xstrdup("shutdown, since a newer proxy has taken over"));
    handover->options.on_serving(handover->options.context, false);
}

/* This process must not exit: the kubelet would start it again, and it would take everything back. */
static void on_giver_finished(void *context)
{
    struct handover *handover = context;
    giver_free(TAKE_PTR(handover->giver));
    pods_drain_dns(handover->options.pods);
    timer_start(handover->timer, LAST_DNS_MS);
}

/* `listener` may be -1. */
static void serve(struct handover *handover, int listener)
{
    const struct handover_options *options = &handover->options;
    struct giver_options giver = {options->datapath, options->pods, on_given, on_giver_finished, handover};
    handover->giver = listener >= 0 ? giver_new(handover->loop, listener, &giver) : NULL;
    handover->has_given = false;
    set_obstacle(handover, NULL);
    options->on_serving(options->context, true);
}

static void serve_afresh(struct handover *handover, enum unix_takeover takeover)
{
    int listener = -1;
    AUTO_ERROR struct error *error =
        unix_socket_listen(handover->options.socket_path, SOCKET_TYPE, 0600, takeover, &listener);
    if (error && error->code == EADDRINUSE) { /* Another has just begun. */
        timer_start(handover->timer, FIRST_RETRY_MS);
        return;
    }
    if (error)
        log_warn("handover", "this proxy's connections cannot be handed to the next: %s", error->text);
    serve(handover, listener);
}

static void on_taker_finished(void *context, const struct error *error, struct takings takings)
{
    struct handover *handover = context;
    taker_free(TAKE_PTR(handover->taker));
    if (!error) {
        handover->pause_ms = takings.pause_ms;
        serve(handover, takings.listener);
        return;
    }
    bool hopeless = error->code == EPROTONOSUPPORT || ++handover->failures >= FAILURES_BEFORE_DRAIN;
    if (hopeless && handover->options.mode == HANDOVER_OR_DRAIN) {
        log_warn("handover", "the old proxy will have to drain: %s", error->text);
        serve_afresh(handover, UNIX_REPLACE_LIVE);
        return;
    }
    set_obstacle(handover, xasprintf("hand-over from the old proxy: %s%s", error->text,
                                     hopeless ? "; LATEEN_HANDOVER=or-drain would let it drain instead" : ""));
    log_warn("handover", "not ready, pending: %s", handover->obstacle);
    timer_start(handover->timer, backoff_next_ms(&handover->backoff));
}

static void look_for_other_proxy(void *context)
{
    struct handover *handover = context;
    const struct handover_options *options = &handover->options;
    if (options->mode == HANDOVER_OFF) {
        serve(handover, -1);
        return;
    }
    pods_remove_all(options->pods);
    AUTO_CLOSE int fd = -1;
    AUTO_ERROR struct error *error = unix_socket_connect(options->socket_path, SOCKET_TYPE, &fd);
    if (error && (error->code == ENOENT || error->code == ECONNREFUSED)) {
        if (handover->has_given)
            log_warn("handover", "the newer proxy has gone, so this one serves again");
        serve_afresh(handover, UNIX_REPLACE_STALE);
    } else if (handover->has_given) {
        timer_start(handover->timer, SUCCESSOR_CHECK_MS);
    } else if (error) {
        on_taker_finished(handover, error, (struct takings){.listener = -1});
    } else {
        struct taker_options taker = {options->datapath, options->pods, on_taker_finished, handover};
        handover->taker = taker_new(handover->loop, take_fd(&fd), &taker);
    }
}

struct handover *handover_new(struct event_base *loop, const struct handover_options *options)
{
    struct handover *handover = NEW(struct handover);
    handover->loop = loop;
    handover->pause_ms = -1;
    handover->options = *options;
    handover->backoff = (struct backoff){.first_ms = FIRST_RETRY_MS, .longest_ms = LONGEST_RETRY_MS};
    handover->obstacle = xstrdup("hand-over from the old proxy");
    handover->timer = timer_new(loop, look_for_other_proxy, handover);
    timer_start(handover->timer, 0);
    return handover;
}

void handover_free(struct handover *handover)
{
    if (!handover)
        return;
    taker_free(handover->taker);
    giver_free(handover->giver);
    timer_free(handover->timer);
    free(handover->obstacle);
    free(handover);
}

const char *handover_obstacle(const struct handover *handover)
{
    return handover->obstacle;
}

void handover_write_metrics(const struct handover *handover, struct buffer *out)
{
    static const struct metric pause = {"lateen_handover_pause_milliseconds", METRIC_GAUGE,
                                        "How long traffic stood still while this proxy took over from the one before."};
    if (handover->pause_ms >= 0)
        metrics_write_single(out, &pause, (uint64_t)handover->pause_ms);
}
