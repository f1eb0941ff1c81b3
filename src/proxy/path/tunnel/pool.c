#include "proxy/path/tunnel/pool.h"

#include "proxy/path/tunnel/opening.h"

struct pool_entry {
    struct list tunnels; /* The one that was chosen last comes first. */
    struct slice key;
    uint8_t key_bytes[];
};

static struct slice make_key(const struct ip_addr *client, const struct route *route, struct buffer *key)
{
    buffer_truncate(key, 0);
    buffer_add(key, slice_of(client, sizeof(*client)));
    buffer_add(key, slice_of(&route->next_hop, sizeof(route->next_hop)));
    server_identities_describe(&route->server, key);
    return buffer_slice(key);
}

static struct pool_entry *find_or_add(struct shard *shard, struct slice key)
{
    struct pool_entry *entry = map_get(&shard->pool, key);
    if (entry)
        return entry;
    entry = xmalloc(sizeof(*entry) + key.len);
    list_init(&entry->tunnels);
    entry->key = slice_of(memcpy(entry->key_bytes, key.data, key.len), key.len);
    map_put(&shard->pool, entry->key, entry);
    return entry;
}

static void put_first(struct pool_entry *entry, struct tunnel *tunnel)
{
    struct worker *worker = tunnel->shard->worker;
    tunnel->pool_entry = entry;
    list_remove(&tunnel->pool_link);
    list_append(entry->tunnels.next, &tunnel->pool_link);
    deadline_start(&worker->reactor, &tunnel->retirement, worker->datapath->settings.pool_idle_ms);
}

struct slice pool_key(const struct tunnel *tunnel)
{
    return tunnel->pool_entry ? tunnel->pool_entry->key : (struct slice){0};
}

void pool_join(struct tunnel *tunnel, struct slice key)
{
    if (key.len > 0)
        put_first(find_or_add(tunnel->shard, key), tunnel);
    else
        h2_go_away(&tunnel->h2);
    tunnel->assumed_streams = tunnel->h2.peer.streams;
}

static bool has_room(const struct tunnel *tunnel, uint32_t wanted_streams)
{
    uint32_t capacity = tunnel->h2.greeted ? h2_stream_capacity(&tunnel->h2) : tunnel->assumed_streams;
    return !tunnel->h2.going_away && tunnel->connection_count < min_size(capacity, wanted_streams);
}

struct tunnel *pool_choose(struct shard *shard, const struct ip_addr *client, const struct route *route)
{
    const struct datapath_settings *settings = &shard->pod->datapath->settings;
    struct pool_entry *entry = find_or_add(shard, make_key(client, route, &shard->worker->scratch));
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
        chosen->assumed_streams = peer_streams;
    }
    put_first(entry, chosen);
    return chosen;
}

void pool_leave(struct tunnel *tunnel)
{
    struct pool_entry *entry = TAKE_PTR(tunnel->pool_entry);
    list_remove(&tunnel->pool_link);
    if (entry && list_is_empty(&entry->tunnels))
        free(map_remove(&tunnel->shard->pool, entry->key));
}
