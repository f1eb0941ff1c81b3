/* What a watch does next, given how its last request ended. Pure: the caller sends the requests and keeps the time. */
#pragma once

#include "base/backoff.h"

#include <stdbool.h>

enum watch_request {
    WATCH_FIRST_PAGE,
    WATCH_NEXT_PAGE,
    WATCH_CHANGES,
    /* Is this an API server at all? A load balancer's 404 must not pass for "there are no policies". */
    WATCH_CHECK_SERVER,
};

enum watch_outcome {
    WATCH_MORE_PAGES,
    WATCH_COMPLETE,  /* The last page came, the stream ended cleanly, or the check passed. */
    WATCH_EXPIRED,   /* The resourceVersion or the continue token is of no more use. */
    WATCH_NOT_FOUND, /* Only for kinds that a CRD defines. */
    WATCH_FAILED,
};

struct watch_progress {
    enum watch_request request;
    unsigned version_age, oldest_age; /* As in kind_version. */
    bool is_unpaged;
    bool is_absent; /* The server has no such kind, and the watch has said so. */
    unsigned polls; /* Since then. */
    struct backoff after_failure, while_absent;
};

struct watch_step {
    int64_t delay_ms; /* Before progress->request. */
    bool became_absent;
};

struct watch_progress watch_progress_start(unsigned oldest_age);
/* `lasted_ms` is how long the server's successful answer stayed open, or zero. */
struct watch_step watch_progress_step(struct watch_progress *progress, enum watch_outcome outcome, int64_t lasted_ms);
