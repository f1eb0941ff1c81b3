/* The lists that `lateen get` gives. */
#pragma once

#include "cli/view/view.h"

struct get_options {
    struct site_flags site; /* Its `output` is "dot" only for connections. */
    const char *node;
    const char *name; /* Of the list. */
};

/* Each prints one list. */
typedef struct error *get_fn(const struct get_options *options);
get_fn get_workloads, get_services, get_policies;                   /* Made from the objects. */
get_fn get_proxies, get_certificates, get_connections, get_denials; /* From the running proxies. */
get_fn get_clusters;

void get_warn_of_none(const struct get_options *options);
/* Warns of each of parts_gather's `errors`, and fails if there was one. */
struct error *get_check_complete(json_t *errors) MUST_USE;
/* Takes what `lateen get connections -o json` prints. */
void graph_write(const json_t *connections, struct buffer *out);
