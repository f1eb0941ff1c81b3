#include "proxy/handover/taker.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "net/loop.h"
#include "proxy/handover/parcel.h"
#include "proxy/pods/saved.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>

enum {
    CERTIFICATES_POLL_MS = 5,
    CERTIFICATES_TIMEOUT_MS = 20000,
    SPARE_DESCRIPTORS = 1024,
};

struct taker {
    struct taker_options options;
    int fd;
    struct timer *timer;
    bool has_offer;
    int64_t began_ms;
};

static struct error *greet(const struct taker *taker)
{
    TRY(parcel_check_peer(taker->fd));
    Handover__Hello hello = parcel_hello();
    TRY(parcel_send(taker->fd, PARCEL_HELLO, &hello.base, NULL));
    AUTO_PARCEL struct parcel parcel = {0};
    TRY(parcel_receive(taker->fd, PARCEL_WELCOME, &handover__welcome__descriptor, &parcel));
    const Handover__Welcome *welcome = (const Handover__Welcome *)parcel.message;
    if (welcome->version >= hello.oldest_version && welcome->version <= hello.newest_version)
        return NULL;
    const Handover__Hello *giver = welcome->giver ? welcome->giver : &(Handover__Hello)HANDOVER__HELLO__INIT;
    return error_new(EPROTONOSUPPORT, "release %.64s knows formats %u to %u, and this one %u to %u", giver->release,
                     giver->oldest_version, giver->newest_version, hello.oldest_version, hello.newest_version);
}

/* In a process with threads, each growth of the descriptor table waits for an RCU grace period. Let that be now, and
 * not while traffic stands still. */
static struct error *make_room_for_descriptors(int fd, size_t sockets, size_t of_pods)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return error_from_errno(errno, "read the limit on open files");
    size_t needed = sockets + 2 * of_pods; /* Those of the pods come again with the state. */
    if (needed >= limit.rlim_cur)
        return error_new(EMFILE, "it has %zu descriptors to give, and this proxy's limit on open files is %zu", needed,
                         (size_t)limit.rlim_cur);
    AUTO_CLOSE int highest UNUSED =
        fcntl(fd, F_DUPFD_CLOEXEC, (int)min_size(2 * needed + SPARE_DESCRIPTORS, limit.rlim_cur - 1));
    return NULL;
}

static struct error *take_offer(struct taker *taker)
{
    TRY(greet(taker));
    AUTO_PARCEL struct parcel parcel = {0};
    TRY(parcel_receive(taker->fd, PARCEL_OFFER, &handover__state__descriptor, &parcel));
    const Handover__State *state = (const Handover__State *)parcel.message;
    TRY(make_room_for_descriptors(taker->fd, state->sockets, parcel.descriptors.len));
    taker->has_offer = true;
    return pods_adopt(taker->options.pods, state, &parcel.descriptors);
}

/* A giver that has gone leaves this proxy holding listeners on which nobody accepts. */
static struct error *check_giver(const struct taker *taker)
{
    return poll(&(struct pollfd){.fd = taker->fd, .events = POLLRDHUP}, 1, 0) > 0
               ? error_new(EPIPE, "the other proxy has gone")
               : NULL;
}

static struct error *load(const struct taker *taker, const Handover__State *state, struct descriptors *descriptors)
{
    struct loading loading = {.descriptors = descriptors};
    struct error *error = loading_read_resources(&loading, state);
    if (!error)
        error = pods_load(taker->options.pods, state, &loading);
    loading_done(&loading);
    return error;
}

/* The giver may not have said when it stopped, or may have another clock. It was not before it was asked to. */
static int64_t pause_until_now(const Handover__State *state, int64_t asked_ms)
{
    int64_t now_ms = clock_monotonic_ms();
    return now_ms - (state->frozen_at_ms > asked_ms && state->frozen_at_ms <= now_ms ? state->frozen_at_ms : asked_ms);
}

static struct error *take_state(const struct taker *taker, struct takings *ret)
{
    int64_t asked_ms = clock_monotonic_ms();
    TRY(parcel_send(taker->fd, PARCEL_READY, NULL, NULL));
    AUTO_PARCEL struct parcel parcel = {0};
    TRY(parcel_receive(taker->fd, PARCEL_STATE, &handover__state__descriptor, &parcel));
    const Handover__State *state = (const Handover__State *)parcel.message;
    AUTO_CLOSE int listener = descriptors_take(&parcel.descriptors, state->successor_descriptor);
    if (listener < 0)
        return error_new(EPROTO, "the old proxy kept its socket");
    TRY(pods_adopt(taker->options.pods, state, &parcel.descriptors)); /* Some may have come or gone. */

    datapath_freeze(taker->options.datapath);
    struct error *error = load(taker, state, &parcel.descriptors);
    if (!error) /* Whether this is sent decides who owns the connections. */
        error = parcel_send(taker->fd, PARCEL_TAKEN, NULL, NULL);
    datapath_thaw(taker->options.datapath, error ? THAW_AND_FORGET : THAW_AND_SERVE);
    if (error)
        return error;
    *ret = (struct takings){.listener = take_fd(&listener), .pause_ms = pause_until_now(state, asked_ms)};
    log_info("handover", "took over %zu pods with %u sockets, whose traffic paused for %lld ms", state->n_pods,
             state->sockets, (long long)ret->pause_ms);
    return NULL;
}

static struct error *take_counters(const struct taker *taker)
{
    TRY(parcel_send(taker->fd, PARCEL_SERVING, NULL, NULL));
    AUTO_PARCEL struct parcel parcel = {0};
    TRY(parcel_receive(taker->fd, PARCEL_COUNTERS, &handover__counters__descriptor, &parcel));
    datapath_add_counters(taker->options.datapath, (const Handover__Counters *)parcel.message);
    return NULL;
}

static void step(void *context)
{
    struct taker *taker = context;
    struct pods *pods = taker->options.pods;
    AUTO_ERROR struct error *error = taker->has_offer ? check_giver(taker) : take_offer(taker);
    /* Taking over without them would turn a CA's outage into one of the node. */
    const struct pod_name *waiting = error ? NULL : pods_find_awaiting_certificate(pods);
    if (waiting && clock_monotonic_ms() - taker->began_ms < CERTIFICATES_TIMEOUT_MS) {
        timer_start(taker->timer, CERTIFICATES_POLL_MS);
        return;
    }
    if (waiting)
        error = error_new(ENOKEY, "there is no certificate yet for pod %s/%s", waiting->namespace, waiting->name);

    struct takings takings = {.listener = -1};
    if (!error)
        error = take_state(taker, &takings);
    if (error) {
        pods_remove_all(pods);
    } else {
        pods_start_pending(pods);
        log_failure(LOG_LEVEL_WARN, "handover", error_wrap(take_counters(taker), "counters start from zero"));
    }
    taker->options.on_finished(taker->options.context, error, takings);
}

struct taker *taker_new(struct event_base *loop, int fd, const struct taker_options *options)
{
    struct taker *taker = NEW(struct taker);
    *taker = (struct taker){.options = *options, .fd = fd, .began_ms = clock_monotonic_ms()};
    taker->timer = timer_new(loop, step, taker);
    timer_start(taker->timer, 0);
    return taker;
}

void taker_free(struct taker *taker)
{
    if (!taker)
        return;
    timer_free(taker->timer);
    close_fd(&taker->fd);
    free(taker);
}
