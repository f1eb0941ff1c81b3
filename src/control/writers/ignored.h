/* Reports the objects of Istio's kinds that Lateen does not act on: in the log, as Events and as a metric. Only their
 * names are kept. */
#pragma once

#include "control/writers/writer.h"

struct ignored_reporter;

/* NULL for a directory, which never holds such objects. */
struct ignored_reporter *ignored_reporter_new(const struct writer_inputs *inputs);
/* Both accept NULL. */
void ignored_reporter_free(struct ignored_reporter *reporter);
void ignored_reporter_write_metrics(const struct ignored_reporter *reporter, struct buffer *out);
