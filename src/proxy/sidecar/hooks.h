/* The lifecycle hooks of the sidecar's container, whose image has no shell. Each calls the running proxy. */
#pragma once

#include "base/error.h"

struct error *hook_wait_until_ready(void) MUST_USE;
struct error *hook_announce_drain(void) MUST_USE;
