/* Publishes on each of Lateen's east-west Gateways the addresses of the Service that has its name. */
#pragma once

#include "control/writers/writer.h"

struct gateway_writer;

struct gateway_writer *gateway_writer_new(const struct writer_inputs *inputs) ALLOCATES; /* `inputs` is borrowed. */
void gateway_writer_free(struct gateway_writer *writer);                                 /* Accepts NULL. */
