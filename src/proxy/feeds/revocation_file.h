/* Keeps the data path's revocation lists in step with a file. One that is missing or empty revokes nothing. */
#pragma once

#include "proxy/path/datapath.h"

struct revocation_file;

/* Fails if the file is there and cannot be read. Later, such a file leaves the earlier lists in force.
 * `path` and `datapath` must outlive the result. */
struct error *revocation_file_new(struct event_base *loop, const char *path, struct datapath *datapath,
                                  struct revocation_file **ret) MUST_USE;
void revocation_file_free(struct revocation_file *file); /* Accepts NULL. */

void revocation_file_write_metrics(const struct revocation_file *file, struct buffer *out);
