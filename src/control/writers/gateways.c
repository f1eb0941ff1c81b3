#include "control/writers/gateways.h"

#include "base/clock.h"
#include "base/map.h"
#include "control/writers/queue.h"
#include "kube/conventions/east_west.h"

enum { MAX_GATEWAY_ADDRESSES = 16 }; /* The Gateway API's own limit. */

struct gateway_writer {
    const struct writer_inputs *inputs;
    struct store_watch *watch;
    struct write_queue *queue;
    struct map gateways; /* By key. */
};

struct own_gateway {
    struct gateway_writer *writer;
    char *key; /* "<namespace>/<name>" */
    json_t *object, *service;
    struct store_watch *service_watch;
    bool knows_service; /* Until then, to write would be to take a good address away. */
};

static void add_address(json_t *addresses, const char *type, const char *value)
{
    if (*value && json_array_size(addresses) < MAX_GATEWAY_ADDRESSES)
        json_array_append_new(addresses, json_pack("{ss ss}", "type", type, "value", value));
}

static json_t *addresses_of(const json_t *service)
{
    json_t *addresses = json_array();
    const json_t *ingress = JSON_AT(service, "status", "loadBalancer", "ingress");
    JSON_FOR_EACH (point, ingress) {
        const char *ip = JSON_TEXT(point, "ip");
        add_address(addresses, *ip ? "IPAddress" : "Hostname", text_or(ip, JSON_TEXT(point, "hostname")));
    }
    const json_t *external = json_array_size(addresses) == 0 ? JSON_AT(service, "spec", "externalIPs") : NULL;
    for (size_t i = 0; i < json_array_size(external); i++)
        add_address(addresses, "IPAddress", json_text(json_array_get(external, i)));
    return addresses;
}

/* Replaces the one of that type, whose time stays unless its status changes. */
static void set_condition(json_t *conditions, const json_t *gateway, const char *type, const char *failure,
                          const char *message)
{
    size_t at = 0;
    while (at < json_array_size(conditions) && !text_equal(JSON_TEXT(json_array_get(conditions, at), "type"), type))
        at++;
    const json_t *old = json_array_get(conditions, at);
    const char *status = failure ? "False" : "True";
    struct time_text now = time_to_text(clock_wall_ms());
    const char *since = text_equal(JSON_TEXT(old, "status"), status) ? JSON_TEXT(old, "lastTransitionTime") : "";
    json_t *fresh = json_pack("{ss ss ss ss ss sO*}", "type", type, "status", status, "reason", text_or(failure, type),
                              "message", message, "lastTransitionTime", text_or(since, now.text), "observedGeneration",
                              JSON_AT(gateway, "metadata", "generation"));
    if (old)
        json_array_set_new(conditions, at, fresh);
    else
        json_array_append_new(conditions, fresh);
}

static bool same_list(const json_t *stored, const json_t *wanted)
{
    return json_equal(stored, wanted) || json_array_size(stored) + json_array_size(wanted) == 0;
}

static struct store_call *write_status(void *context, const char *key, store_done_fn *done, void *token)
{
    const struct gateway_writer *writer = context;
    const struct own_gateway *gateway = map_get_text(&writer->gateways, key);
    if (!gateway || !gateway->knows_service)
        return NULL;
    const json_t *object = gateway->object, *stored = JSON_AT(object, "status", "conditions");
    AUTO_JSON json_t *addresses = addresses_of(gateway->service);
    AUTO_JSON json_t *conditions = json_is_array(stored) ? json_deep_copy(stored) : json_array();
    bool has_address = json_array_size(addresses) > 0;
    AUTO_FREE char *message = xasprintf("Service %s %s", key,
                                        has_address        ? "leads to the gateway"
                                        : gateway->service ? "has neither a load balancer's address nor externalIPs"
                                                           : "does not exist");
    set_condition(conditions, object, "Accepted", NULL, "Lateen runs this gateway");
    set_condition(conditions, object, "Programmed", has_address ? NULL : "AddressNotAssigned", message);
    if (same_list(JSON_AT(object, "status", "addresses"), addresses) && same_list(stored, conditions))
        return NULL;
    AUTO_JSON json_t *merge =
        json_pack("{s{ss} s{sO sO}}", "metadata", "resourceVersion", JSON_TEXT(object, "metadata", "resourceVersion"),
                  "status", "addresses", addresses, "conditions", conditions);
    return store_patch(writer->inputs->store, object_ref_of(KIND_GATEWAY, object),
                       &(struct store_patch){merge, .status = true}, done, token);
}

static void on_service_changed(void *context, enum kind kind UNUSED, const json_t *service)
{
    struct own_gateway *gateway = context;
    json_decref(gateway->service);
    gateway->service = json_deep_copy(service);
    write_queue_add_afresh(gateway->writer->queue, gateway->key);
}

static void on_service_deleted(void *context, struct object_ref ref, const char *uid UNUSED)
{
    on_service_changed(context, ref.kind, NULL);
}

static void on_service_synced(void *context, enum kind kind UNUSED)
{
    struct own_gateway *gateway = context;
    gateway->knows_service = true;
    write_queue_add(gateway->writer->queue, gateway->key);
}

static void gateway_free(struct own_gateway *gateway)
{
    if (!gateway)
        return;
    store_watch_cancel(gateway->service_watch);
    json_decref(gateway->object);
    json_decref(gateway->service);
    free(gateway->key);
    free(gateway);
}

static void on_gateway_deleted(void *context, struct object_ref ref, const char *uid UNUSED)
{
    struct gateway_writer *writer = context;
    AUTO_FREE char *key = xasprintf("%s/%s", ref.namespace, ref.name);
    gateway_free(map_remove_text(&writer->gateways, key));
}

static void on_gateway_changed(void *context, enum kind kind, const json_t *object)
{
    struct gateway_writer *writer = context;
    struct object_ref ref = object_ref_of(kind, object);
    if (!gateway_is_own_east_west(object)) {
        on_gateway_deleted(writer, ref, NULL);
        return;
    }
    AUTO_FREE char *key = xasprintf("%s/%s", ref.namespace, ref.name),
                   *fields = xasprintf("metadata.name=%s", ref.name);
    struct own_gateway *gateway = map_get_text(&writer->gateways, key);
    if (!gateway) {
        gateway = NEW(struct own_gateway);
        *gateway = (struct own_gateway){writer, .key = TAKE_PTR(key)};
        gateway->service_watch = store_watch(
            writer->inputs->store, &(struct store_query){KIND_SERVICE, ref.namespace, fields, .background = true},
            &(struct store_watcher){on_service_changed, on_service_deleted, on_service_synced, .context = gateway});
        map_put_text(&writer->gateways, gateway->key, gateway);
    }
    json_decref(gateway->object);
    gateway->object = json_deep_copy(object);
    write_queue_add(writer->queue, gateway->key);
}

struct gateway_writer *gateway_writer_new(const struct writer_inputs *inputs)
{
    struct gateway_writer *writer = NEW(struct gateway_writer);
    const struct store_query query = {KIND_GATEWAY, .labels = PART_OF_LABEL "=lateen", .background = true};
    *writer = (struct gateway_writer){
        .inputs = inputs,
        .queue = write_queue_new(inputs, "update the status of Gateway", write_status, writer),
        .watch = store_watch(inputs->store, &query,
                             &(struct store_watcher){on_gateway_changed, on_gateway_deleted, .context = writer}),
    };
    return writer;
}

void gateway_writer_free(struct gateway_writer *writer)
{
    if (!writer)
        return;
    store_watch_cancel(writer->watch);
    write_queue_free(writer->queue);
    MAP_FOR_EACH (struct own_gateway, gateway, &writer->gateways)
        gateway_free(gateway);
    map_done(&writer->gateways);
    free(writer);
}
