/* Removes the start-up taint from each node whose agent, Lateen's or Istio's, is ready. */
#pragma once

#include "control/writers/writer.h"

struct untainter;

struct untainter *untainter_new(const struct writer_inputs *inputs) ALLOCATES; /* `inputs` is borrowed. */
void untainter_free(struct untainter *untainter);                              /* Accepts NULL. */
