/* The bytes of what the agent asks of a proxy; see proto/zds.proto. Pure. Each appends to `out`. */
#pragma once

#include "base/buffer.h"

enum { ZDS_MAX_MESSAGE = 1024 }; /* The protocol's limit, both ways. */

struct zds_pod {
    const char *uid, *namespace, *name, *service_account;
    int netns_fd; /* Travels beside the bytes. */
};

void zds_encode_add(struct buffer *out, const struct zds_pod *pod);
void zds_encode_keep(struct buffer *out, const char *uid);
void zds_encode_delete(struct buffer *out, const char *uid);
void zds_encode_snapshot_end(struct buffer *out);
