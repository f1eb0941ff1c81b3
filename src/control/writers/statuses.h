/* Writes what the translator wants in objects' statuses: conditions, and the addresses of ServiceEntries. */
#pragma once

#include "control/writers/writer.h"

struct status_writer;

struct status_writer *status_writer_new(const struct writer_inputs *inputs) ALLOCATES; /* `inputs` is borrowed. */
void status_writer_free(struct status_writer *writer);                                 /* Accepts NULL. */
/* After the translator has changed, or has been replaced. */
void status_writer_catch_up(struct status_writer *writer);
