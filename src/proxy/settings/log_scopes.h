/* Log filters that were written for ztunnel, whose scopes are mostly the paths of its modules. */
#pragma once

#include "base/buffer.h"

/* Appends `list` to `filter`, with each module replaced by the scopes that do its work here, and a line to `notes` for
 * each scope that matches nothing. Levels are not checked. */
void log_scopes_translate(const char *list, struct buffer *filter, struct buffer *notes);
