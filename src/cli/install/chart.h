/* The Helm chart, which the program carries. */
#pragma once

#include "base/json.h"

struct chart_file {
    const char *path;
    size_t len;
    const uint8_t *bytes;
};
/* Made from deploy/chart by scripts/embed_chart.py. It ends with a zeroed one. */
extern const struct chart_file chart_files[];

/* Writes it to a new directory, which the caller removes and frees, even after a failure. */
struct error *chart_unpack(char **ret_directory) MUST_USE;
json_t *chart_default_values(void) ALLOCATES;
