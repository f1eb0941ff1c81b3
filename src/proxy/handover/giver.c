#include "proxy/handover/giver.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "net/loop.h"
#include "proxy/handover/parcel.h"
#include "proxy/pods/saved.h"

#include <sys/socket.h>

enum {
    /* How long open handshakes may take, while new ones wait. An outbound one is only made again, and may itself be
     * waiting for a peer that is handing over. */
    INBOUND_HANDSHAKES_MS = 1000,
    OUTBOUND_HANDSHAKES_MS = 25,
    HANDSHAKES_POLL_MS = 2,
    /* Dropping thousands of sockets can take the core on which the successor is about to start its workers. */
    HEAD_START_MS = 20,
    READY_TIMEOUT_MS = 60000,
    ACCEPT_RETRY_MS = 250,
};

enum stage { AWAITING_SUCCESSOR, AWAITING_HELLO, AWAITING_READY, AWAITING_HANDSHAKES, AWAITING_SERVING };

struct giver {
    struct event_base *loop;
    struct giver_options options;
    enum stage stage;
    int listener;
    int fd;
    struct event *event; /* For whatever the stage waits for. */
    int64_t ready_ms, frozen_at_ms;
};

static void on_event(evutil_socket_t fd, short what, void *context);

/* `fd` may be -1, and `limit_ms` 0 for none. */
static void await(struct giver *giver, enum stage stage, int fd, int64_t limit_ms)
{
    giver->stage = stage;
    event_del(giver->event);
    event_assign(giver->event, giver->loop, fd, fd < 0 ? 0 : EV_READ, on_event, giver);
    event_add(giver->event, limit_ms ? &(struct timeval){limit_ms / 1000, limit_ms % 1000 * 1000} : NULL);
}

static struct error *accept_successor(struct giver *giver)
{
    giver->fd = accept4(giver->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (giver->fd < 0) {
        await(giver, AWAITING_SUCCESSOR, errno == EAGAIN ? giver->listener : -1, errno == EAGAIN ? 0 : ACCEPT_RETRY_MS);
        return NULL;
    }
    TRY(parcel_check_peer(giver->fd));
    await(giver, AWAITING_HELLO, giver->fd, PARCEL_TIMEOUT_MS);
    return NULL;
}

static struct error *send_state(struct giver *giver, enum parcel_kind kind)
{
    struct saving saving = {0};
    saving.state = message_new(&saving.arena, &handover__state__descriptor);
    saving.state->sockets = (uint32_t)datapath_count_sockets(giver->options.datapath);
    if (kind == PARCEL_STATE) {
        saving.state->successor_descriptor = descriptors_add(&saving.descriptors, giver->listener);
        saving.state->frozen_at_ms = giver->frozen_at_ms;
    }
    pods_save(giver->options.pods, kind == PARCEL_STATE, &saving);
    struct error *error = parcel_send(giver->fd, kind, &saving.state->base, &saving.descriptors);
    saving_done(&saving);
    return error;
}

static struct error *welcome(struct giver *giver)
{
    AUTO_PARCEL struct parcel parcel = {0};
    TRY(parcel_receive(giver->fd, PARCEL_HELLO, &handover__hello__descriptor, &parcel));
    const Handover__Hello *theirs = (const Handover__Hello *)parcel.message;
    Handover__Hello ours = parcel_hello();
    Handover__Welcome answer = HANDOVER__WELCOME__INIT;
    answer.giver = &ours;
    uint32_t newest = (uint32_t)min_size(ours.newest_version, theirs->newest_version);
    answer.version = newest >= max_size(ours.oldest_version, theirs->oldest_version) ? newest : 0;
    TRY(parcel_send(giver->fd, PARCEL_WELCOME, &answer.base, NULL));
    if (answer.version == 0)
        return error_new(EPROTONOSUPPORT, "it knows formats %u to %u", theirs->oldest_version, theirs->newest_version);
    log_info("handover", "release %.64s asks to take over", theirs->release);
    TRY(send_state(giver, PARCEL_OFFER));
    await(giver, AWAITING_READY, giver->fd, READY_TIMEOUT_MS);
    return NULL;
}

static struct error *receive_signal(const struct giver *giver, enum parcel_kind kind)
{
    AUTO_PARCEL struct parcel parcel = {0};
    return parcel_receive(giver->fd, kind, NULL, &parcel);
}

/* The successor serves only if its send of TAKEN succeeds, and this proxy goes on only once it knows that no such send
 * did or can. So whatever the two processes do, the kernel lets just one of them use the keys. */
static struct error *await_taken(const struct giver *giver)
{
    AUTO_ERROR struct error *error = receive_signal(giver, PARCEL_TAKEN);
    return error && parcel_rule_out(giver->fd, PARCEL_TAKEN) ? TAKE_PTR(error) : NULL;
}

static struct error *give(struct giver *giver)
{
    struct datapath *datapath = giver->options.datapath;
    giver->frozen_at_ms = clock_monotonic_ms();
    datapath_freeze(datapath);
    size_t sockets = datapath_count_sockets(datapath);
    struct error *error = send_state(giver, PARCEL_STATE);
    if (!error)
        error = await_taken(giver);
    long long pause_ms = clock_monotonic_ms() - giver->frozen_at_ms;
    if (error) {
        datapath_thaw(datapath, THAW_AND_SERVE);
        return error_wrap(error, "after a pause of %lld ms", pause_ms);
    }
    parcel_await(giver->fd, HEAD_START_MS);
    datapath_thaw(datapath, THAW_AND_FORGET);
    log_info("handover", "handed over %zu sockets in %lld ms", sockets, pause_ms);
    close_fd(&giver->listener);
    giver->options.on_given(giver->options.context);
    await(giver, AWAITING_SERVING, giver->fd, PARCEL_TIMEOUT_MS);
    return NULL;
}

static struct error *give_after_handshakes(struct giver *giver)
{
    struct handshake_counts open = datapath_count_handshakes(giver->options.datapath);
    int64_t waited_ms = clock_monotonic_ms() - giver->ready_ms;
    if ((open.inbound == 0 || waited_ms >= INBOUND_HANDSHAKES_MS) &&
        (open.outbound == 0 || waited_ms >= OUTBOUND_HANDSHAKES_MS))
        return give(giver);
    await(giver, AWAITING_HANDSHAKES, -1, HANDSHAKES_POLL_MS);
    return NULL;
}

static struct error *take_ready(struct giver *giver)
{
    TRY(receive_signal(giver, PARCEL_READY));
    /* Packing them would stop traffic for seconds, only to fail. */
    if (datapath_count_unsent(giver->options.datapath) > PARCEL_MAX_LEN)
        return error_new(EMSGSIZE, "more than %zu MiB wait for slow readers", PARCEL_MAX_LEN / MIB);
    giver->ready_ms = clock_monotonic_ms();
    datapath_hold_handshakes(giver->options.datapath, true);
    return give_after_handshakes(giver);
}

static void finish(struct giver *giver)
{
    AUTO_ARENA struct arena arena = {0};
    struct error *error = receive_signal(giver, PARCEL_SERVING);
    const Handover__Counters *counters = datapath_give_counters(giver->options.datapath, &arena);
    if (!error)
        error = parcel_send(giver->fd, PARCEL_COUNTERS, &counters->base, NULL);
    log_failure(LOG_LEVEL_WARN, "handover", error_wrap(error, "pass on the counters"));
    giver->options.on_finished(giver->options.context);
}

static void on_event(evutil_socket_t fd UNUSED, short what, void *context)
{
    struct giver *giver = context;
    enum stage stage = giver->stage;
    AUTO_ERROR struct error *error = NULL;
    if (stage == AWAITING_SERVING) {
        finish(giver);
        return;
    }
    if (stage == AWAITING_SUCCESSOR)
        error = accept_successor(giver);
    else if (stage == AWAITING_HANDSHAKES)
        error = give_after_handshakes(giver);
    else if (what & EV_TIMEOUT)
        error = error_new(ETIMEDOUT, "it does not respond");
    else
        error = stage == AWAITING_HELLO ? welcome(giver) : take_ready(giver);
    if (!error)
        return;
    /* A proxy that has handed over connects now and then, only to see that its successor lives. */
    if (stage != AWAITING_HELLO || error->code != EPIPE)
        log_warn("handover", "the new proxy did not take over, so this one goes on: %s", error->text);
    await(giver, AWAITING_SUCCESSOR, giver->listener, 0);
    close_fd(&giver->fd);
}

struct giver *giver_new(struct event_base *loop, int listener, const struct giver_options *options)
{
    struct giver *giver = NEW(struct giver);
    *giver = (struct giver){.loop = loop, .options = *options, .listener = listener, .fd = -1};
    giver->event = must_allocate(event_new(loop, -1, 0, on_event, giver));
    await(giver, AWAITING_SUCCESSOR, listener, 0);
    return giver;
}

void giver_free(struct giver *giver)
{
    if (!giver)
        return;
    if (giver->stage == AWAITING_HANDSHAKES)
        datapath_hold_handshakes(giver->options.datapath, false);
    event_free(giver->event);
    close_fd(&giver->fd);
    close_fd(&giver->listener);
    free(giver);
}
