/* The addresses of endpoints that are known by a host name. Workers ask, the main thread looks them up, and answers are
 * remembered. */
#pragma once

#include "base/address.h"
#include "base/buffer.h"
#include "base/error.h"

struct event_base;
struct hosts;
struct workload;

/* These belong to the main thread. `on_answer` runs on it after each answer. */
struct error *hosts_new(struct event_base *loop, void (*on_answer)(void *context), void *context, struct hosts **ret)
    MUST_USE;
void hosts_free(struct hosts *hosts); /* Accepts NULL. */
void hosts_write_metrics(struct hosts *hosts, struct buffer *out);

struct host_answer {
    bool pending;
    struct error *error; /* The caller frees it. */
    struct ip_addr address;
    size_t choices; /* How many addresses `turn` chooses among. */
};

/* These are for any thread, and never wait. A host's addresses of that family come before any others. */
struct host_answer hosts_look_up(struct hosts *hosts, const char *name, int family, uint64_t turn);
void hosts_count_use(struct hosts *hosts, const struct workload *client, const char *name);
