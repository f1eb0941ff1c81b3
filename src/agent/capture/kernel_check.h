/* Finds out at the start whether this node can capture, before the plugin makes its pods depend on that. */
#pragma once

#include "agent/capture/options.h"

/* Tries the real rules in a network namespace of its own. An error names what is missing, and the remedy. */
struct error *kernel_check(const struct rule_settings *settings, const char *host_root) MUST_USE;
