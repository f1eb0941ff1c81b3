/* Single values, such as settings, to and from YAML as kubectl reads it. Safe on any thread. */
#pragma once

#include "base/json.h"

/* One YAML or JSON value of any shape, which `name` names in errors. Empty text gives null. */
struct error *yaml_parse(const char *name, struct slice text, json_t **ret) MUST_USE;
/* Appends one document that reads back unchanged, with no "---" before it. Keys keep their order. */
void yaml_add(struct buffer *out, const json_t *value);
