/* Who an xDS client says that it is. No I/O. */
#pragma once

#include "base/error.h"
#include "proto/xds.pb-c.h"

#include <stdbool.h>

/* Any of these may be empty. They are UTF-8. */
struct xds_node {
    char *name; /* "<pod>.<namespace>" */
    char *node_name;
    char *version;
    char *lateen_version;
    bool is_lateen;
};

/* Checks `node`, which may be NULL, against the authenticated account. EACCES means that they disagree. */
struct error *xds_node_read(const Xds__Node *node, const char *namespace, const char *service_account,
                            struct xds_node *ret) MUST_USE;
void xds_node_done(struct xds_node *node);
