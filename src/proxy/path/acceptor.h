/* Accepting a pod's connections, and spreading them over the workers. Each function runs on the shard's worker. */
#pragma once

#include "proxy/path/pod.h"

struct error *acceptors_start(struct shard *shard) MUST_USE;
/* Takes in all that is queued, which closing the listeners would reset. */
void acceptors_empty_queues(struct shard *shard);
/* Takes in one last batch of what is queued. Harmless if they are stopped. */
void acceptors_stop(struct shard *shard);
