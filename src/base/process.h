/* This process's use of the machine. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Raises the limit on open files as far as is allowed. */
struct error *process_raise_file_limit(void) MUST_USE;
/* Appends Prometheus's standard process_* metrics. One that the system cannot supply is left out. */
void process_write_metrics(struct buffer *out);
