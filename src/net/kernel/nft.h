/* Runs `nft -f -` in a network namespace. A script is one transaction: it takes effect whole or not at all.
 * An error holds what nft printed; ENOENT means that nft is not installed. `netns_fd` may be NETNS_CURRENT.
 * The process must not reap children that it did not start itself while a script runs. */
#pragma once

#include "base/error.h"
#include "base/slice.h"

struct event_base;
struct nft_job;

/* A script takes milliseconds; this allows for a node that is badly overloaded. Then nft is killed: ETIMEDOUT. */
enum { NFT_TIME_LIMIT_MS = 10000 };

/* Waits for the result. Safe on any thread. */
struct error *nft_run(int netns_fd, struct slice script) MUST_USE;

/* Takes ownership of `error`, which is NULL for success. The job is gone by then. */
typedef void nft_done_fn(void *context, struct error *error);

/* Returns at once; `done` is called later from the loop, also if nft cannot be started. `script` is copied. */
struct nft_job *nft_start(struct event_base *loop, int netns_fd, struct slice script, nft_done_fn *done, void *context);
/* Kills nft, which may have committed already. `done` is not called. Accepts NULL. */
void nft_cancel(struct nft_job *job);
