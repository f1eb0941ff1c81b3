/* The control plane's metrics, gathered from its parts at each scrape. */
#pragma once

#include "control/control.h"

void control_write_metrics(const struct control *control, struct buffer *out); /* The whole page. */
