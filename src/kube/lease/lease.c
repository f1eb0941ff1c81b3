/* Each round reads the Lease and then writes it if the election allows. The write carries the version that was read, so
 * of two candidates only one succeeds. */
#include "kube/lease.h"

#include "base/arena.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/random.h"
#include "base/text.h"
#include "kube/lease/election.h"
#include "net/loop.h"

enum {
    DEFAULT_DURATION_S = 30,
    RENEWALS_PER_DURATION = 6,
    LOOKS_PER_DURATION = 15, /* While another leads, and after a failure. */
    RELEASE_LIMIT_MS = SECONDS(2),
};

struct lease {
    struct store *store;
    struct arena arena;
    struct election election;
    void (*changed)(void *context, bool leading);
    void *context;
    bool said_leading;
    char *complaint; /* So that a failure that lasts is logged once. */

    struct timer *next_round, *expiry;
    struct store_call *call;
    int64_t write_sent_ms;

    void (*released)(void *context); /* Set once the release has begun. */
    void *released_context;
};

bool lease_is_held(const struct lease *lease)
{
    return !lease->released && election_leads(&lease->election, clock_monotonic_ms());
}

static void announce(struct lease *lease)
{
    bool leading = lease_is_held(lease);
    if (leading)
        timer_start(lease->expiry, lease->election.leads_until_ms - clock_monotonic_ms());
    if (leading == lease->said_leading)
        return;
    lease->said_leading = leading;
    log_printf(leading ? LOG_LEVEL_INFO : LOG_LEVEL_WARN, "lease", "%s %s %s", lease->election.identity,
               leading ? "now holds" : "has lost", object_ref_to_text(lease->election.ref).text);
    if (lease->changed)
        lease->changed(lease->context, leading);
}

static void end_round(struct lease *lease, const struct error *error, int64_t rounds_per_duration)
{
    bool lost_race = error && (error->code == ESTALE || error->code == EEXIST);
    if (error && !lost_race && !text_equal(error->text, lease->complaint))
        log_warn("lease", "%s", error->text);
    free(lease->complaint);
    lease->complaint = error ? xstrdup(error->text) : NULL;

    int64_t pause_ms = SECONDS(lease->election.duration_s) / rounds_per_duration;
    timer_start(lease->next_round, pause_ms - (int64_t)random_below((uint64_t)pause_ms / 5));
    announce(lease);
}

static void on_written(void *context, const struct error *error, const json_t *object UNUSED)
{
    struct lease *lease = context;
    lease->call = NULL;
    if (lease->released) { /* It may have just been won. */
        timer_start(lease->next_round, 0);
        return;
    }
    if (!error)
        election_won(&lease->election, lease->write_sent_ms);
    end_round(lease, error, error ? LOOKS_PER_DURATION : RENEWALS_PER_DURATION);
}

static void on_vacated(void *context, const struct error *error, const json_t *object UNUSED)
{
    struct lease *lease = context;
    lease->call = NULL;
    if (error)
        log_warn("lease", "%s", error->text);
    else
        log_info("lease", "released %s", object_ref_to_text(lease->election.ref).text);
    timer_start(lease->expiry, 0);
}

static void vacate(struct lease *lease, const json_t *object)
{
    AUTO_JSON json_t *vacant = election_resign(&lease->election, object);
    if (vacant)
        lease->call = store_update(lease->store, KIND_LEASE, vacant, on_vacated, lease);
    else
        timer_start(lease->expiry, 0);
}

static void on_read(void *context, const struct error *error, const json_t *object)
{
    struct lease *lease = context;
    lease->call = NULL;
    if (lease->released) {
        vacate(lease, object);
        return;
    }
    if (error && error->code != ENOENT) {
        end_round(lease, error, LOOKS_PER_DURATION);
        return;
    }
    lease->write_sent_ms = clock_monotonic_ms();
    AUTO_JSON json_t *claim = election_consider(&lease->election, object, lease->write_sent_ms, clock_wall_ms());
    if (claim)
        lease->call = (object ? store_update : store_create)(lease->store, KIND_LEASE, claim, on_written, lease);
    else
        end_round(lease, NULL, LOOKS_PER_DURATION);
}

static void begin_round(void *context)
{
    struct lease *lease = context;
    lease->call = store_get(lease->store, lease->election.ref, on_read, lease);
}

static void on_expiry(void *context)
{
    struct lease *lease = context;
    if (!lease->released) {
        announce(lease);
        return;
    }
    store_call_cancel(TAKE_PTR(lease->call));
    timer_stop(lease->next_round);
    lease->released(lease->released_context);
}

struct lease *lease_new(struct event_base *loop, struct store *store, const struct lease_options *options)
{
    struct lease *lease = NEW(struct lease);
    *lease = (struct lease){
        .store = store,
        .changed = options->changed,
        .context = options->context,
        .next_round = timer_new(loop, begin_round, lease),
        .expiry = timer_new(loop, on_expiry, lease),
    };
    struct arena *arena = &lease->arena;
    lease->election = (struct election){
        .ref = {KIND_LEASE, arena_dup(arena, slice_of_text(options->namespace)),
                arena_dup(arena, slice_of_text(options->name))},
        .identity = arena_dup(arena, slice_of_text(options->identity)),
        .duration_s = options->duration_s ? options->duration_s : DEFAULT_DURATION_S,
    };
    timer_start(lease->next_round, 0);
    return lease;
}

void lease_release(struct lease *lease, void (*done)(void *context), void *context)
{
    if (lease->released)
        return;
    lease->released = done;
    lease->released_context = context;
    timer_start(lease->expiry, RELEASE_LIMIT_MS);
    if (!lease->call)
        timer_start(lease->next_round, 0);
}

void lease_free(struct lease *lease)
{
    if (!lease)
        return;
    store_call_cancel(lease->call);
    timer_free(lease->next_round);
    timer_free(lease->expiry);
    election_done(&lease->election);
    arena_done(&lease->arena);
    free(lease->complaint);
    free(lease);
}
