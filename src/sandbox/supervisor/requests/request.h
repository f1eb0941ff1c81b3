/* One request, and the functions that answer each command. An error that they return is the answer. */
#pragma once

#include "sandbox/channel.h"
#include "sandbox/supervisor/state.h"

struct request {
    struct supervisor *supervisor;
    int fd;
    struct event *readable;
    struct list link;
    struct channel_message asked;
    struct channel_message answer;

    /* Set while it waits. Returns EAGAIN, which says for what, until the wait is over. */
    struct error *(*check)(struct request *request);
    int64_t deadline_ms;

    bool revision_known;
    uint64_t revision; /* That the proxies must acknowledge. */
    struct probe sync;
    json_t *sync_report;

    VECTOR(struct role *) rollout;
    size_t rollouts_begun;
};

/* queries.c: each fills in the answer. */
struct error *request_answer_status(struct request *request) MUST_USE;
struct error *request_answer_enter(struct request *request) MUST_USE;
struct error *request_answer_parts(struct request *request) MUST_USE;
struct error *request_answer_socket(struct request *request) MUST_USE;

/* changes.c: each sets `check`. */
struct error *request_begin_apply(struct request *request) MUST_USE;
struct error *request_begin_delete(struct request *request) MUST_USE;
struct error *request_begin_restart(struct request *request) MUST_USE;
bool request_is_overdue(const struct request *request);
