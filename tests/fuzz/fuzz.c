#include "fuzz.h"

#include "base/file.h"
#include "base/log.h"
#include "tests/namespaces.h"

#include <event2/event.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mount.h>
#include <unistd.h>

/* Any directory will do that exists everywhere and that the run needs for nothing else. */
#define SCRATCH "/dev/shm"

void fuzz_fail(const char *file, int line, const char *what)
{
    fprintf(stderr, "%s:%d: failed: %s\n", file, line, what);
    abort();
}

void fuzz_check_ok(const char *file, int line, struct error *error)
{
    if (error)
        fuzz_fail(file, line, error->text);
}

bool succeeds(struct error *error)
{
    bool ok = !error;
    CHECK(ok || error->text[0] != '\0');
    error_free(error);
    return ok;
}

void step_done(struct step *step)
{
    free((void *)step->data.data);
    *step = (struct step){0};
}

bool take_step(struct slice *script, struct step *step)
{
    uint16_t len;
    step_done(step);
    if (!slice_take_u8(script, &step->action) || !slice_take_be16(script, &len))
        return false;
    struct slice data = slice_take_at_most(script, len);
    step->data = slice_of(data.len > 0 ? xmemdup(data.data, data.len) : NULL, data.len);
    return true;
}

void run_loop(struct event_base *loop)
{
    event_base_loop(loop, EVLOOP_NONBLOCK);
}

struct next_timer {
    const struct event *event;
    struct timeval due;
};

static int keep_if_sooner(const struct event_base *loop UNUSED, const struct event *event, void *context)
{
    struct next_timer *next = context;
    struct timeval due;
    if (event_pending(event, EV_TIMEOUT, &due) && (!next->event || timercmp(&due, &next->due, <)))
        *next = (struct next_timer){event, due};
    return 0;
}

void skip_to_next_timer(struct event_base *loop)
{
    struct next_timer next = {0};
    event_base_foreach_event(loop, keep_if_sooner, &next);
    if (next.event)
        event_add((struct event *)next.event, &(struct timeval){0});
    run_loop(loop);
}

const char *fuzz_path(const char *name)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof(path), SCRATCH "/%s", name);
    return path;
}

static void isolate(void)
{
    CHECK_OK(enter_new_namespaces(CLONE_NEWNET | CLONE_NEWNS));
    /* So that the next mount stays in here. The root of a chroot is no mount point, and SCRATCH need not be one. */
    CHECK(mount(NULL, SCRATCH, NULL, MS_PRIVATE, NULL) == 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
    CHECK(mount("scratch", SCRATCH, "tmpfs", 0, NULL) == 0);
}

#pragma weak fuzz_needs_isolation

int LLVMFuzzerInitialize(int *argc UNUSED, char ***argv UNUSED)
{
    CHECK_OK(log_filter_start("off"));
    if (&fuzz_needs_isolation)
        isolate();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    fuzz(slice_of(data, len));
    return 0;
}
