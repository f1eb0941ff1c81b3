/* Settings from environment variables. A variable that is unset or empty leaves *value as it is; one that cannot
 * be read is an error that names it. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

void environment_text(const char *name, const char **value);
struct error *environment_bool(const char *name, bool *value) MUST_USE;
struct error *environment_uint(const char *name, uint32_t min, uint32_t max, uint32_t *value) MUST_USE;
struct error *environment_duration(const char *name, int64_t *value_ms) MUST_USE;
