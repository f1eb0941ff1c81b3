/* Keeps the CA's roots in a ConfigMap in every discovered namespace. While an istiod does the same, only the missing
 * ones are written. */
#pragma once

#include "control/writers/writer.h"

struct root_maps;

struct root_maps *root_maps_new(const struct writer_inputs *inputs) ALLOCATES; /* `inputs` is borrowed. */
void root_maps_free(struct root_maps *maps);                                   /* Accepts NULL. */
void root_maps_inputs_changed(struct root_maps *maps);
