/* Writes a tar archive (POSIX ustar) of small files. */
#pragma once

#include "base/buffer.h"

/* `directory` has at most 155 bytes and `name` 100; more is cut off. */
void archive_add_file(struct buffer *out, const char *directory, const char *name, struct slice content);
void archive_add_end(struct buffer *out);
