#include "proxy/path/connection/suspects.h"

#include "base/text.h"

struct suspects {
    size_t count;
    struct {
        const struct workload *endpoint;
        int64_t until_ms;
    } items[MAX_SUSPECTS]; /* The oldest first. */
};

static void remove_at(struct suspects *suspects, size_t index)
{
    workload_release(suspects->items[index].endpoint);
    suspects->count--;
    for (size_t i = index; i < suspects->count; i++)
        suspects->items[i] = suspects->items[i + 1];
}

void suspects_add(struct suspects **suspects, const struct workload *endpoint, int64_t now_ms)
{
    if (!*suspects)
        *suspects = NEW(struct suspects);
    struct suspects *all = *suspects;
    size_t index = 0;
    while (index < all->count && !text_equal(all->items[index].endpoint->uid, endpoint->uid))
        index++;
    if (index < all->count || all->count == MAX_SUSPECTS)
        remove_at(all, index < all->count ? index : 0);
    all->items[all->count].endpoint = workload_hold(endpoint);
    all->items[all->count++].until_ms = now_ms + SUSPECT_FOR_MS;
}

size_t suspects_list(struct suspects **suspects, int64_t now_ms, const struct workload *ret[MAX_SUSPECTS])
{
    struct suspects *all = *suspects;
    while (all && all->count > 0 && all->items[0].until_ms <= now_ms)
        remove_at(all, 0);
    if (!all || all->count == 0) {
        free(TAKE_PTR(*suspects));
        return 0;
    }
    for (size_t i = 0; i < all->count; i++)
        ret[i] = all->items[i].endpoint;
    return all->count;
}

void suspects_free(struct suspects *suspects)
{
    while (suspects && suspects->count > 0)
        remove_at(suspects, 0);
    free(suspects);
}
