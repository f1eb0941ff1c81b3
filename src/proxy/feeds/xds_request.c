#include "proxy/feeds/xds_request.h"

#include "base/message.h"

/* istiod answers a request that only unsubscribes by removing all that it has sent, this node's pods included, and it
 * never sends those again. So such a request also subscribes to this, which nothing is called. */
#define NAME_OF_NOTHING "lateen/nothing:"

bool xds_request_add_first(const struct xds_subscriber *client, enum xds_type type, struct buffer *out)
{
    AUTO_VECTOR struct xds_held_list held = {0};
    xds_list_held(client->mesh, type, &held);
    AUTO_FREE Xds__HeldVersion *versions = xcalloc(held.len, sizeof(*versions));
    AUTO_FREE Xds__HeldVersion **pointers = xcalloc(held.len, sizeof(*pointers));
    for (size_t i = 0; i < held.len; i++) {
        xds__held_version__init(&versions[i]);
        versions[i].name = (char *)held.items[i].name;
        versions[i].version = (char *)held.items[i].version;
        pointers[i] = &versions[i];
    }
    Xds__Node node = XDS__NODE__INIT;
    node.id = (char *)client->id;
    node.metadata = message_bytes(client->metadata);
    Xds__DeltaRequest request = XDS__DELTA_REQUEST__INIT;
    request.node = &node;
    request.type_url = (char *)xds_type_url(type);
    request.held_versions = pointers;
    request.n_held_versions = held.len;
    char *everything = (char *)"*";
    if (type == XDS_ADDRESSES && client->is_on_demand) { /* No names at all would mean everything. */
        request.subscribe = request.unsubscribe = &everything;
        request.n_subscribe = request.n_unsubscribe = 1;
    }
    bool has_room = xds__delta_request__get_packed_size(&request) <= XDS_MAX_REQUEST_SIZE;
    if (!has_room)
        request.n_held_versions = 0;
    message_add_packed(out, &request.base);
    return has_room;
}

void xds_request_add_subscription(char **names, size_t count, struct buffer *out)
{
    Xds__DeltaRequest request = XDS__DELTA_REQUEST__INIT;
    request.type_url = (char *)xds_type_url(XDS_ADDRESSES);
    request.subscribe = names;
    request.n_subscribe = count;
    message_add_packed(out, &request.base);
}

void xds_request_add_unsubscription(char **names, size_t count, bool server_is_lateen, struct buffer *out)
{
    char *nothing = (char *)NAME_OF_NOTHING;
    Xds__DeltaRequest request = XDS__DELTA_REQUEST__INIT;
    request.type_url = (char *)xds_type_url(XDS_ADDRESSES);
    request.subscribe = &nothing;
    request.n_subscribe = server_is_lateen ? 0 : 1;
    request.unsubscribe = names;
    request.n_unsubscribe = count;
    message_add_packed(out, &request.base);
}

void xds_request_add_answer(const Xds__DeltaResponse *response, const char *rejections, struct buffer *out)
{
    Xds__Status status = XDS__STATUS__INIT;
    status.message = (char *)rejections;
    Xds__DeltaRequest request = XDS__DELTA_REQUEST__INIT;
    request.type_url = response->type_url;
    request.response_nonce = response->nonce;
    request.error_detail = rejections ? &status : NULL;
    message_add_packed(out, &request.base);
}
