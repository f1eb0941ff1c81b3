#include "control/quota.h"

#include <inttypes.h>

struct tally {
    char *holder;
    uint32_t count;
};

struct claim {
    const char *holder; /* Both a key, and words for the error. */
    uint32_t limit;
};

static struct tally *count_in(struct quota *quota, const char *holder)
{
    struct tally *tally = map_get_text(&quota->tallies, holder);
    if (!tally) {
        tally = NEW(struct tally);
        tally->holder = xstrdup(holder);
        map_put_text(&quota->tallies, tally->holder, tally);
    }
    tally->count++;
    return tally;
}

struct error *quota_take(struct quota *quota, const struct token_owner *caller, struct quota_share *ret)
{
    AUTO_FREE char *namespace = xasprintf("namespace %s", caller->namespace);
    AUTO_FREE char *pod = text_is_empty(caller->pod_name)
                              ? xasprintf("account %s/%s", caller->namespace, caller->service_account)
                              : xasprintf("pod %s/%s", caller->namespace, caller->pod_name);
    const struct claim claims[] = {
        {pod, quota->limits.for_each_pod},
        {"this replica", quota->limits.total},
        {namespace, quota->limits.for_each_namespace},
        {"callers that are not node proxies", quota->limits.for_all_namespaces},
    };
    size_t claim_count = is_trusted_node_account(quota->settings, caller) ? 2 : ARRAY_LEN(claims);
    for (size_t i = 0; i < claim_count; i++) {
        const struct tally *tally = map_get_text(&quota->tallies, claims[i].holder);
        if (tally && tally->count >= claims[i].limit)
            return error_new(E2BIG, "the limit of %" PRIu32 " open calls for %s is reached", claims[i].limit,
                             claims[i].holder);
    }
    *ret = (struct quota_share){.quota = quota};
    for (size_t i = 0; i < claim_count; i++)
        ret->tallies[i] = count_in(quota, claims[i].holder);
    return NULL;
}

void quota_give_back(struct quota_share *share)
{
    if (!share->quota)
        return;
    for (size_t i = 0; i < ARRAY_LEN(share->tallies); i++) {
        struct tally *tally = TAKE_PTR(share->tallies[i]);
        if (!tally || --tally->count > 0)
            continue;
        map_remove_text(&share->quota->tallies, tally->holder);
        free(tally->holder);
        free(tally);
    }
    if (share->quota->tallies.len == 0)
        map_done(&share->quota->tallies);
}
