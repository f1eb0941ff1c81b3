/* SipHash-1-3, for tables and content versions. Safe on any thread. */
#pragma once

#include "base/slice.h"

/* Keyed at random for each process, so that a peer cannot choose colliding keys. */
uint64_t hash_for_table(struct slice bytes);
/* The same in every process and release. */
uint64_t hash_stable(struct slice bytes);
