#include "translate/multi/imports.h"

#include "base/base64.h"
#include "mesh/codec.h"
#include "translate/multi/gateways.h"
#include "translate/multi/merge.h"
#include "translate/multi/split.h"
#include "translate/places.h"

struct imported_cluster {
    char *id, *network;
    struct map imports; /* By resource name. Those of workloads have more slashes than those of services. */
    uint32_t reading;   /* Counts the times that the cluster has been read afresh. */
    size_t workload_count, service_count, gateway_count;
};

/* A workload, a gateway or a service. */
struct import {
    struct arena arena;
    struct mesh_address address;
    uint32_t reading; /* The last that gave it. */
    struct resource *workload;
    struct network_gateways gateways;
    struct service_copy copy;
};

static const char *import_name(const struct import *import)
{
    return import->address.service ? import->address.service->key : import->address.workload->uid;
}

static bool encode_workload(const struct translator *translator, const void *source, struct buffer *out)
{
    const struct workload *remote = ((const struct import *)source)->address.workload;
    if (!text_equal(remote->network, local_network(translator)))
        return false;
    AUTO_ARENA struct arena scratch = {0};
    struct membership *admitted = ARENA_NEW(&scratch, struct membership, remote->service_count);
    struct workload draft = *remote;
    draft.services = admitted;
    draft.service_count = 0;
    for (uint32_t i = 0; i < remote->service_count; i++) {
        if (merge_admits_members(translator, remote->services[i].service_key))
            admitted[draft.service_count++] = remote->services[i];
    }
    draft.policy_count = 0; /* Its own cluster's control plane gives those to the proxy that enforces them. */
    /* Clusters may name their nodes and pods alike, and a proxy finds the record of its own pod by those names. */
    draft.node = arena_printf(&scratch, "%s/%s", remote->cluster_id, remote->node);
    draft.waypoint = merge_check_waypoint(translator, remote->cluster_id, remote->waypoint, &scratch);
    workload_encode(&draft, out);
    return true;
}

static void import_free(struct translator *translator, struct imported_cluster *cluster, struct import *import)
{
    if (!import)
        return;
    if (import->address.service) {
        merge_leave(translator, &import->copy);
        cluster->service_count--;
    } else if (import->gateways.count > 0) {
        network_gateways_leave(translator, import->gateways);
        cluster->gateway_count--;
    } else {
        resource_release(import->workload, import);
        split_count(translator, import->address.workload, -1);
        cluster->workload_count--;
    }
    mesh_address_release(&import->address);
    arena_done(&import->arena);
    free(import);
}

/* Takes the reference. */
static void import_put(struct translator *translator, struct imported_cluster *cluster, struct mesh_address address)
{
    struct import *import = NEW(struct import);
    *import = (struct import){.address = address, .reading = cluster->reading};
    const struct workload *workload = address.workload;
    if (address.service) {
        import->copy = (struct service_copy){.service = address.service, .cluster_id = cluster->id};
        merge_enter(translator, &import->copy, &import->arena);
        cluster->service_count++;
    } else if (text_equal(workload->name, workload->uid)) { /* No object can have such a name. */
        import->gateways = network_gateways_import(&import->arena, workload);
        network_gateways_enter(translator, import->gateways);
        cluster->gateway_count++;
    } else {
        import->workload =
            ledger_claim(translator->ledger, TRANSLATED_WORKLOAD, workload->uid, encode_workload, import);
        split_count(translator, workload, +1);
        cluster->workload_count++;
    }
    import_free(translator, cluster, map_put_text(&cluster->imports, import_name(import), import));
}

static struct imported_cluster *begin_cluster(struct translator *translator, const char *id, const char *network)
{
    struct imported_cluster *cluster = map_get_text(&translator->imported_clusters, id);
    if (!cluster) {
        cluster = NEW(struct imported_cluster);
        cluster->id = xstrdup(id);
        map_put_text(&translator->imported_clusters, cluster->id, cluster);
    }
    text_replace(&cluster->network, network);
    return cluster;
}

static void drop_earlier_readings(struct translator *translator, struct imported_cluster *cluster)
{
    AUTO_VECTOR VECTOR(struct import *) earlier = {0};
    MAP_FOR_EACH (struct import, import, &cluster->imports) {
        if (import->reading != cluster->reading)
            VECTOR_PUSH(&earlier, import);
    }
    VECTOR_FOR_EACH (import, &earlier)
        import_free(translator, cluster, map_remove_text(&cluster->imports, import_name(*import)));
}

struct transfer {
    struct translator *local;
    struct imported_cluster *cluster;
};

static void on_removed(void *context, enum translated_type type, const char *name)
{
    struct transfer *transfer = context;
    if (type != TRANSLATED_POLICY)
        import_free(transfer->local, transfer->cluster, map_remove_text(&transfer->cluster->imports, name));
}

/* What no proxy could decode is not passed on. */
static void on_changed(void *context, enum translated_type type, const char *name, struct slice encoding)
{
    struct transfer *transfer = context;
    if (type == TRANSLATED_POLICY)
        return;
    struct mesh_address address = {0};
    AUTO_ERROR struct error *unfit = mesh_address_decode(encoding, NULL, 0, &address);
    if (unfit)
        on_removed(context, type, name);
    else
        import_put(transfer->local, transfer->cluster, address);
}

void imports_update(struct translator *local, struct translator *remote, bool is_new)
{
    struct transfer transfer = {local, begin_cluster(local, remote->settings.cluster_id, local_network(remote))};
    transfer.cluster->reading += is_new;
    translator_flush(remote, &(struct translator_output){on_changed, on_removed, &transfer});
    if (is_new)
        drop_earlier_readings(local, transfer.cluster);
}

static void cluster_free(struct translator *translator, struct imported_cluster *cluster)
{
    MAP_FOR_EACH (struct import, import, &cluster->imports)
        import_free(translator, cluster, import);
    map_done(&cluster->imports);
    free(cluster->id);
    free(cluster->network);
    free(cluster);
}

void imports_remove_cluster(struct translator *local, const char *cluster_id)
{
    struct imported_cluster *cluster = map_remove_text(&local->imported_clusters, cluster_id);
    if (cluster)
        cluster_free(local, cluster);
}

void imports_copy(struct translator *fresh, const struct translator *old)
{
    MAP_FOR_EACH (struct imported_cluster, known, &old->imported_clusters) {
        struct imported_cluster *cluster = begin_cluster(fresh, known->id, known->network);
        MAP_FOR_EACH (struct import, import, &known->imports) {
            const struct mesh_address *address = &import->address;
            import_put(fresh, cluster,
                       (struct mesh_address){workload_hold(address->workload), service_hold(address->service)});
        }
    }
}

static json_t *save_address(const struct mesh_address *address)
{
    AUTO_BUFFER struct buffer encoding = {0};
    AUTO_BUFFER struct buffer text = {0};
    if (address->service)
        service_encode(address->service, &encoding);
    else
        workload_encode(address->workload, &encoding);
    base64_encode(&text, buffer_slice(&encoding));
    return json_string(buffer_text(&text));
}

json_t *imports_save(const struct translator *local)
{
    json_t *saved = must_allocate(json_object());
    MAP_FOR_EACH (struct imported_cluster, cluster, &local->imported_clusters) {
        json_t *addresses = json_array();
        MAP_FOR_EACH (struct import, import, &cluster->imports)
            json_array_append_new(addresses, save_address(&import->address));
        json_object_set_new(saved, cluster->id,
                            json_pack("{ss so}", "network", cluster->network, "addresses", addresses));
    }
    return saved;
}

struct error *imports_load(struct translator *fresh, const json_t *saved)
{
    const char *id;
    json_t *entry;
    json_object_foreach ((json_t *)saved, id, entry) {
        struct imported_cluster *cluster = begin_cluster(fresh, id, JSON_TEXT(entry, "network"));
        const json_t *addresses = JSON_AT(entry, "addresses");
        for (size_t i = 0; i < json_array_size(addresses); i++) {
            AUTO_BUFFER struct buffer encoding = {0};
            struct mesh_address address = {0};
            if (!base64_decode(slice_of_text(json_text(json_array_get(addresses, i))), &encoding))
                return error_new(EBADMSG, "cluster %s: an address is not in base64", id);
            TRY(error_wrap(mesh_address_decode(buffer_slice(&encoding), NULL, 0, &address), "cluster %s", id));
            import_put(fresh, cluster, address);
        }
    }
    return NULL;
}

bool imports_summarize(const struct translator *local, const char *cluster_id, struct import_summary *ret)
{
    const struct imported_cluster *cluster = map_get_text(&local->imported_clusters, cluster_id);
    if (!cluster)
        return false;
    *ret = (struct import_summary){
        cluster->network, cluster->workload_count, cluster->service_count, cluster->gateway_count,
        text_equal(cluster->network, local_network(local)) || network_first_gateway(local, cluster->network)};
    return true;
}

void imports_touch_all(struct translator *translator)
{
    MAP_FOR_EACH (struct imported_cluster, cluster, &translator->imported_clusters) {
        MAP_FOR_EACH (struct import, import, &cluster->imports) {
            resource_touch(import->workload);
            resource_touch(import->copy.resource);
        }
    }
    split_touch_all(translator);
}

void imports_done(struct translator *translator)
{
    MAP_FOR_EACH (struct imported_cluster, cluster, &translator->imported_clusters)
        cluster_free(translator, cluster);
    map_done(&translator->imported_clusters);
}
