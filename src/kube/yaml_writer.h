/* Writes JSON values as YAML that kubectl reads back unchanged. Safe on any thread. */
#pragma once

#include "base/json.h"

/* Appends one document, with no "---" before it. Keys keep their order. */
void yaml_add(struct buffer *out, const json_t *value);
