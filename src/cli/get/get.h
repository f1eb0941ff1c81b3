/* The sorts of list that `lateen get` gives. */
#pragma once

#include "cli/view/view.h"

struct get_options {
    struct site_flags site;
    const char *node;
    bool wants_dot;
};

/* Each fails with ENOSYS, and does nothing, if it has no list of that name. */
struct error *get_resources(const struct get_options *options, const char *name) MUST_USE; /* Made from objects. */
struct error *get_reports(const struct get_options *options, const char *name) MUST_USE;   /* From running parts. */
struct error *get_clusters(const struct get_options *options, const char *name) MUST_USE;

void get_warn_of_none(const struct get_options *options, const char *name);
/* Takes what `lateen get connections -o json` prints. */
void graph_write(const json_t *connections, struct buffer *out);
