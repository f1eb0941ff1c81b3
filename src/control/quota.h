/* Shares out the open calls of one service, so that no caller can keep the node proxies out. No I/O. */
#pragma once

#include "base/map.h"
#include "control/settings.h"

struct quota_limits {
    uint32_t total;
    uint32_t for_each_pod; /* The tokens of one account that are bound to no pod count as one pod. */
    /* Trusted node accounts are exempt from these two. */
    uint32_t for_each_namespace;
    uint32_t for_all_namespaces;
};

/* Zeroed, but for the first two, is empty. It frees itself as it becomes so. */
struct quota {
    const struct control_settings *settings;
    struct quota_limits limits;
    struct map tallies;
};

struct tally;

/* What one call holds. */
struct quota_share {
    struct quota *quota;
    struct tally *tallies[4];
};

/* The error says which limit was met. */
struct error *quota_take(struct quota *quota, const struct token_owner *caller, struct quota_share *ret) MUST_USE;
void quota_give_back(struct quota_share *share); /* Harmless on one that is zeroed. */
