/* One reading of a live cluster, for a command. */
#pragma once

#include "kube/store.h"
#include "translate/translator.h"

/* Gives the translator every object that it reads. Stops at the first failure; a bad object is only a warning. */
struct error *cluster_read(const struct store_choice *choice, struct translator *translator) MUST_USE;
