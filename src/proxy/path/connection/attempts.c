#include "proxy/path/connection/attempts.h"

#include "base/random.h"

struct attempts *attempts_new(int64_t now_ms)
{
    struct attempts *attempts = NEW(struct attempts);
    attempts->began_ms = now_ms;
    attempts->random = random_u64();
    attempts->turn = (uint32_t)random_u64();
    return attempts;
}

void attempts_free(struct attempts *attempts)
{
    for (size_t i = 0; i < attempts->failed_count; i++)
        workload_release(attempts->failed[i]);
    free(attempts);
}

struct route attempts_choose_route(const struct attempts *attempts, struct suspects **suspects, int64_t now_ms,
                                   const struct mesh_index *mesh, struct route_request request)
{
    const struct workload *avoid[MAX_ENDPOINTS_TRIED + MAX_SUSPECTS];
    for (size_t i = 0; i < attempts->failed_count; i++)
        avoid[i] = attempts->failed[i];
    size_t suspect_count = suspects_list(suspects, now_ms, avoid + attempts->failed_count);
    request.random = attempts->random;
    request.avoid = avoid;
    request.avoid_count = attempts->failed_count + suspect_count;
    struct route route = route_outbound(mesh, &request);
    request.avoid_count = attempts->failed_count;
    return route.refusal != ROUTE_NOT_REFUSED && suspect_count > 0 ? route_outbound(mesh, &request) : route;
}

bool attempts_note_failure(struct attempts *attempts, struct suspects **suspects, int64_t now_ms,
                           const struct workload *endpoint, enum remedy remedy)
{
    if (remedy == REMEDY_NONE || !endpoint || ++attempts->count == MAX_ATTEMPTS)
        return false;
    bool was_slow = now_ms - attempts->began_ms >= SUSPECT_AFTER_MS;
    attempts->began_ms = now_ms;
    if (remedy == REMEDY_TRY_AGAIN)
        return true;
    if (attempts->addresses_tried++ < attempts->other_addresses) {
        attempts->turn++;
        return true;
    }
    attempts->failed[attempts->failed_count++] = workload_hold(endpoint);
    if (was_slow)
        suspects_add(suspects, endpoint, now_ms);
    attempts->random = random_u64();
    attempts->addresses_tried = 0;
    return attempts->failed_count < MAX_ENDPOINTS_TRIED;
}
