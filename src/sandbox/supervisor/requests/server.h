/* The supervisor's side of sandbox/channel.h. A request that must wait is looked at again on each tick. */
#pragma once

#include "sandbox/supervisor/state.h"

struct error *requests_listen(struct supervisor *supervisor) MUST_USE;
/* Answers those whose wait is over. True if any still waits. */
bool requests_step(struct supervisor *supervisor);
void requests_close(struct supervisor *supervisor);
