/* Whole files. Each error names the path. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/text.h"

#include <sys/types.h>

/* Append the content to `out`. More than `limit` bytes is EFBIG. */
struct error *file_read(const char *path, size_t limit, struct buffer *out) MUST_USE;
struct error *file_read_fd(int fd, const char *name, size_t limit, struct buffer *out) MUST_USE;
struct error *file_write_fd(int fd, const char *name, struct slice content) MUST_USE;
/* Writes to a file that exists already, such as one under /proc. */
struct error *file_write_existing(const char *path, struct slice content) MUST_USE;

enum file_durability { FILE_VOLATILE, FILE_SURVIVES_POWER_LOSS };
/* Readers see the old content or the new, never a part. The temporary file is "<path>.tmp.XXXXXX". */
struct error *file_replace(const char *path, struct slice content, mode_t mode, enum file_durability durability)
    MUST_USE;
/* Removes what file_replace leaves when its process is killed. */
void file_remove_temporaries(const char *path);
/* A file that is missing already is a success. */
struct error *file_remove(const char *path) MUST_USE;
/* Creates `path` and any missing parents. */
struct error *file_make_directories(const char *path, mode_t mode) MUST_USE;
/* Adds the names in a directory, but for "." and "..", and sorts `out`. */
struct error *file_list_directory(const char *path, struct text_list *out) MUST_USE;
