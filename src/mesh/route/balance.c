#include "mesh/route/balance.h"

#include "base/hash.h"
#include "base/random.h"
#include "base/text.h"

#include <math.h>

/* Blind picks before a draw falls back on reading every endpoint. */
enum { QUICK_PICKS = 16 };

uint16_t balance_target_port(const struct balance *balance, const struct endpoint *endpoint)
{
    /* A waypoint behind a node proxy is reached on the HBONE port, which its service need not list. */
    bool sandwiched = endpoint->workload->application_tunnel.present && balance->role != HOP_DESTINATION;
    if (!service_port(balance->service, balance->port) && !sandwiched)
        return 0;
    uint16_t port = service_target_port(balance->service, endpoint->membership, balance->port);
    return port == 0 && sandwiched ? balance->port : port;
}

const struct ip_addr *balance_pick_address(const struct workload *workload, const struct service *service,
                                           const struct ip_addr *wanted)
{
    if (workload_has_address(workload, wanted))
        return wanted;
    const struct ip_addr *best = NULL;
    for (uint32_t i = 0; i < workload->address_count; i++) {
        const struct ip_addr *ip = &workload->addresses[i];
        if (service && !service_allows_family(service, ip_addr_family(ip)))
            continue;
        if (!best || (best->len != wanted->len && ip->len == wanted->len))
            best = ip;
    }
    return best;
}

bool balance_avoids(const struct route_request *request, const struct workload *workload)
{
    for (size_t i = 0; i < request->avoid_count; i++) {
        const struct workload *failed = request->avoid[i];
        if (failed && workload ? text_equal(failed->uid, workload->uid) : failed == workload)
            return true;
    }
    return false;
}

static bool is_usable(const struct balance *balance, const struct endpoint *endpoint)
{
    const struct workload *workload = endpoint->workload;
    if (workload->capacity == 0 || !service_admits_health(balance->service, workload) ||
        balance_target_port(balance, endpoint) == 0 || balance_avoids(balance->request, workload))
        return false;
    bool takes_tunnels = workload->hbone || balance->role == HOP_WAYPOINT;
    if (balance->request->relayed && (!takes_tunnels || !text_equal(workload->network, balance->request->network)))
        return false;
    if (balance->role != HOP_NETWORK_GATEWAY && workload->network_gateway &&
        !text_equal(workload->network, balance->request->network))
        return true;
    return !text_is_empty(workload->hostname) ||
           balance_pick_address(workload, balance->service, &balance->request->destination.ip);
}

static const char *place(const struct workload *workload, enum balancing_scope scope)
{
    switch (scope) {
    case SCOPE_REGION:
        return workload->locality.region;
    case SCOPE_ZONE:
        return workload->locality.zone;
    case SCOPE_SUBZONE:
        return workload->locality.subzone;
    case SCOPE_NODE:
        return workload->node;
    case SCOPE_CLUSTER:
        return workload->cluster_id;
    case SCOPE_NETWORK:
        return workload->network;
    }
    abort();
}

/* The number of preferences that the two share before the first that they do not. A network that comes first is the
 * exception: sharing it outweighs all the others, which still rank the endpoints of other networks. */
static unsigned closeness(const struct balancing *balancing, const struct workload *client,
                          const struct workload *endpoint)
{
    unsigned score = 0;
    for (uint32_t i = 0; balancing->mode != BALANCING_STANDARD && i < balancing->preference_count; i++) {
        enum balancing_scope scope = balancing->preferences[i];
        bool shared = text_equal(place(client, scope), place(endpoint, scope));
        if (i == 0 && scope == SCOPE_NETWORK)
            score += shared ? balancing->preference_count : 0;
        else if (shared)
            score++;
        else
            break;
    }
    return score;
}

static unsigned closeness_of(const struct balance *balance, const struct workload *workload)
{
    return closeness(&balance->service->balancing, balance->request->client, workload);
}

static unsigned greatest_closeness(const struct balance *balance)
{
    return closeness_of(balance, balance->request->client);
}

struct candidates balance_candidates(const struct balance *balance)
{
    bool strict = balance->service->balancing.mode == BALANCING_STRICT;
    struct candidates best = {balance, .closeness = strict ? greatest_closeness(balance) : 0};
    for (size_t i = 0; i < balance->endpoints.count; i++) {
        const struct endpoint *endpoint = &balance->endpoints.items[i];
        unsigned score = closeness_of(balance, endpoint->workload);
        if (score < best.closeness || !is_usable(balance, endpoint))
            continue;
        if (score > best.closeness)
            best = (struct candidates){balance, .closeness = score};
        best.total_capacity += endpoint->workload->capacity;
    }
    return best;
}

const struct endpoint *candidates_next(struct candidates *candidates)
{
    const struct balance *balance = candidates->balance;
    while (candidates->next < balance->endpoints.count) {
        const struct endpoint *endpoint = &balance->endpoints.items[candidates->next++];
        if (closeness_of(balance, endpoint->workload) == candidates->closeness && is_usable(balance, endpoint))
            return endpoint;
    }
    return NULL;
}

/* Rejection sampling. Nothing outranks an endpoint of the greatest closeness, so the odds are those of the full draw,
 * at a cost that does not grow with the service. */
static const struct endpoint *draw_quickly(const struct balance *balance, uint64_t *generator)
{
    const struct endpoints *endpoints = &balance->endpoints;
    unsigned wanted = greatest_closeness(balance);
    for (size_t i = 0; i < min_size(QUICK_PICKS, endpoints->count) && endpoints->capacity_bound > 0; i++) {
        const struct endpoint *endpoint = &endpoints->items[random_below_from(generator, endpoints->count)];
        if (random_below_from(generator, endpoints->capacity_bound) < endpoint->workload->capacity &&
            closeness_of(balance, endpoint->workload) == wanted && is_usable(balance, endpoint))
            return endpoint;
    }
    return NULL;
}

const struct endpoint *balance_draw(const struct balance *balance, uint64_t *generator)
{
    const struct endpoint *endpoint = draw_quickly(balance, generator);
    if (endpoint)
        return endpoint;
    struct candidates candidates = balance_candidates(balance);
    if (candidates.total_capacity == 0)
        return NULL;
    uint64_t ticket = random_below_from(generator, candidates.total_capacity);
    while ((endpoint = candidates_next(&candidates)) && ticket >= endpoint->workload->capacity)
        ticket -= endpoint->workload->capacity;
    return endpoint;
}

/* -ln(n / 2^53), by the series for artanh. libm would add a megabyte to the image for this one call. */
static double negative_log(uint64_t n)
{
    int exponent = 63 - __builtin_clzll(n);
    double mantissa = (double)n / (double)(UINT64_C(1) << exponent);
    double z = (mantissa - 1) / (mantissa + 1), sum = 0;
    for (int power = 33; power > 0; power -= 2)
        sum = sum * z * z + 1.0 / power;
    return (53 - exponent) * M_LN2 - 2 * z * sum;
}

/* Weighted rendezvous hashing: the pair seeds an exponential variate whose rate is the capacity, and the least wins.
 * Changing this moves every client during an upgrade. */
static double waiting_time(uint64_t client, const struct workload *endpoint)
{
    uint8_t pair[16];
    store_be(pair, 8, client);
    store_be(pair + 8, 8, hash_stable(slice_of_text(endpoint->uid)));
    return negative_log((hash_stable(slice_of(pair, sizeof(pair))) >> 11) + 1) / endpoint->capacity;
}

const struct endpoint *balance_by_client(const struct balance *balance)
{
    uint64_t client = hash_stable(ip_addr_slice(&balance->request->client_ip));
    struct candidates candidates = balance_candidates(balance);
    const struct endpoint *best = NULL;
    double least = INFINITY;
    for (const struct endpoint *endpoint; (endpoint = candidates_next(&candidates));) {
        double time = waiting_time(client, endpoint->workload);
        if (time < least) {
            least = time;
            best = endpoint;
        }
    }
    return best;
}
