#include "kube/api/progress.h"

#include "base/clock.h"

/* Only a stream that stays open shows that the server is well. If a list were enough, one that lists and then refuses
 * to watch would be asked for everything, again and again, without a pause. */
enum { HEALTHY_STREAM_MS = SECONDS(5) };
/* A CRD that is installed today nearly always has the current version, so the others are asked for less often. */
enum { POLLS_PER_FULL_SEARCH = 6 };

struct watch_progress watch_progress_start(unsigned oldest_age)
{
    return (struct watch_progress){
        .request = WATCH_FIRST_PAGE,
        .oldest_age = oldest_age,
        .after_failure = {.first_ms = 250, .longest_ms = SECONDS(15)},
        .while_absent = {.first_ms = 250, .longest_ms = SECONDS(5)},
    };
}

static struct watch_step go(struct watch_progress *progress, enum watch_request request, struct backoff *pause)
{
    progress->request = request;
    return (struct watch_step){.delay_ms = pause ? backoff_next_ms(pause) : 0};
}

static struct watch_step after_complete(struct watch_progress *progress, bool was_healthy)
{
    if (progress->request == WATCH_CHANGES)
        return go(progress, WATCH_CHANGES, was_healthy ? NULL : &progress->after_failure);
    if (progress->request == WATCH_CHECK_SERVER) {
        progress->is_absent = true;
        progress->polls = 0;
        backoff_reset(&progress->while_absent);
        struct watch_step step = go(progress, WATCH_FIRST_PAGE, &progress->while_absent);
        step.became_absent = true;
        return step;
    }
    progress->is_unpaged = progress->is_absent = false;
    return go(progress, WATCH_CHANGES, NULL);
}

static struct watch_step after_not_found(struct watch_progress *progress)
{
    if (progress->is_absent && progress->version_age == 0 && ++progress->polls % POLLS_PER_FULL_SEARCH != 0)
        return go(progress, WATCH_FIRST_PAGE, &progress->while_absent);
    bool tries_older = progress->request == WATCH_FIRST_PAGE && progress->version_age < progress->oldest_age;
    progress->version_age = tries_older ? progress->version_age + 1 : 0;
    if (progress->request != WATCH_FIRST_PAGE)
        return go(progress, WATCH_FIRST_PAGE, &progress->after_failure);
    if (tries_older)
        return go(progress, WATCH_FIRST_PAGE, NULL);
    if (progress->is_absent)
        return go(progress, WATCH_FIRST_PAGE, &progress->while_absent);
    return go(progress, WATCH_CHECK_SERVER, NULL);
}

struct watch_step watch_progress_step(struct watch_progress *progress, enum watch_outcome outcome, int64_t lasted_ms)
{
    enum watch_request last = progress->request;
    bool was_healthy = last == WATCH_CHANGES && lasted_ms >= HEALTHY_STREAM_MS;
    if (was_healthy)
        backoff_reset(&progress->after_failure);
    switch (outcome) {
    case WATCH_MORE_PAGES:
        progress->is_absent = false;
        return go(progress, WATCH_NEXT_PAGE, NULL);
    case WATCH_COMPLETE:
        return after_complete(progress, was_healthy);
    case WATCH_EXPIRED:
        /* Pages that took longer than the server keeps its history would do so again. */
        progress->is_unpaged |= last == WATCH_NEXT_PAGE;
        return go(progress, WATCH_FIRST_PAGE, &progress->after_failure);
    case WATCH_NOT_FOUND:
        return after_not_found(progress);
    case WATCH_FAILED:
        break;
    }
    /* The check vouches only for the 404 just before it. */
    return go(progress, last == WATCH_CHECK_SERVER ? WATCH_FIRST_PAGE : last, &progress->after_failure);
}
