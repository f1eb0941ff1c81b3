/* Accepting a pod's connections, and spreading them over the workers. Both functions run on the shard's worker. */
#pragma once

#include "proxy/path/pod.h"

struct error *acceptors_start(struct shard *shard) MUST_USE;
/* Takes in one last batch of what is queued. Harmless if they are stopped. */
void acceptors_stop(struct shard *shard);
