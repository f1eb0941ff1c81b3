/* The files that the values of -f name: each is a file, a directory or "-". */
#pragma once

#include "base/error.h"
#include "base/text.h"

/* Both `file` and `text` are borrowed. */
typedef struct error *manifest_file_fn(void *context, const char *file, struct slice text);

/* Visits each file in turn, until one fails. Every error is an EINVAL. */
struct error *manifest_files_read(const struct text_list *paths, manifest_file_fn *visit, void *context) MUST_USE;
