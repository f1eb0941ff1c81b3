/* How pods outside the mesh find Services: what cluster DNS and kube-proxy make of them. No I/O.
 * `services` are completed Service objects, and `pods` are running Pod objects; both are JSON arrays. */
#pragma once

#include "base/json.h"

/* An object whose keys are full names, in lower case and without the final dot. Each value is an array of addresses,
 * or a string for an alias. Of two Services with one name, the later counts. */
json_t *discovery_names(const json_t *services, const json_t *pods) ALLOCATES;

/* Appends an nft script that replaces a node's service rules. */
void discovery_write_rules(struct buffer *out, const json_t *services, const json_t *pods);
