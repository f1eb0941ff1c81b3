#include "proxy/path/tunnel/pool.h"

struct pool_entry {
    struct list tunnels; /* The one that was chosen last comes first. */
    struct slice key;
    uint8_t key_bytes[];
};

static struct pool_entry *find_or_add(struct shard *shard, const struct ip_addr *client, const struct route *route)
{
    struct buffer *key = &shard->worker->scratch;
    buffer_truncate(key, 0);
    buffer_add(key, slice_of(client, sizeof(*client)));
    buffer_add(key, slice_of(&route->next_hop, sizeof(route->next_hop)));
    server_identities_describe(&route->server, key);

    struct pool_entry *entry = map_get(&shard->pool, buffer_slice(key));
    if (entry)
        return entry;
    entry = xmalloc(sizeof(*entry) + key->len);
    list_init(&entry->tunnels);
    entry->key = slice_of(memcpy(entry->key_bytes, key->data, key->len), key->len);
    map_put(&shard->pool, entry->key, entry);
    return entry;
}

static bool has_room(const struct tunnel *tunnel, uint32_t wanted_streams)
{
    uint32_t capacity = tunnel->h2.greeted ? h2_stream_capacity(&tunnel->h2) : tunnel->assumed_streams;
    return !tunnel->h2.going_away && tunnel->connection_count < min_size(capacity, wanted_streams);
}

struct tunnel *pool_choose(struct shard *shard, const struct ip_addr *client, const struct route *route)
{
    const struct datapath_settings *settings = &shard->pod->datapath->settings;
    struct pool_entry *entry = find_or_add(shard, client, route);
    struct tunnel *chosen = NULL;
    uint32_t peer_streams = H2_ASSUMED_PEER_STREAMS;
    LIST_FOR_EACH (struct tunnel, tunnel, &entry->tunnels, pool_link) {
        if (has_room(tunnel, settings->pool_streams)) {
            chosen = tunnel;
            break;
        }
        if (tunnel->h2.greeted)
            peer_streams = tunnel->h2.peer.streams;
    }
    if (!chosen) {
        chosen = tunnel_new_outbound(shard, route);
        chosen->pool_entry = entry;
        chosen->assumed_streams = peer_streams;
    }
    list_remove(&chosen->pool_link);
    list_append(entry->tunnels.next, &chosen->pool_link);
    deadline_start(&shard->worker->reactor, &chosen->retirement, settings->pool_idle_ms);
    return chosen;
}

void pool_leave(struct tunnel *tunnel)
{
    struct pool_entry *entry = TAKE_PTR(tunnel->pool_entry);
    list_remove(&tunnel->pool_link);
    if (entry && list_is_empty(&entry->tunnels))
        free(map_remove(&tunnel->shard->pool, entry->key));
}
