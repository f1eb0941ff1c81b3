#include "proxy/pods/connection_list.h"

#include "base/arena.h"
#include "base/vector.h"

struct copies {
    VECTOR(struct connection_summary) connections;
    struct arena texts;
};

static const char *copy_text(struct arena *arena, const char *text)
{
    return text ? arena_dup(arena, slice_of_text(text)) : NULL;
}

static void copy_connection(void *context, const struct connection_summary *connection)
{
    struct copies *copies = context;
    struct connection_summary copy = *connection;
    copy.service = copy_text(&copies->texts, copy.service);
    copy.peer_identity = copy_text(&copies->texts, copy.peer_identity);
    VECTOR_PUSH(&copies->connections, copy);
}

static int compare_ages(const void *a, const void *b)
{
    int64_t first = ((const struct connection_summary *)a)->age_ms;
    int64_t second = ((const struct connection_summary *)b)->age_ms;
    return (first < second) - (first > second);
}

static json_t *connection_to_json(const struct connection_summary *connection)
{
    struct address_text target = ip_port_to_text(&connection->target);
    struct address_text next_hop = ip_port_to_text(&connection->next_hop);
    json_t *json = json_object();
    json_object_set_new(json, "src", json_string(ip_port_to_text(&connection->source).text));
    json_t *original = json_string(connection->inbound ? connection->service : target.text);
    json_object_set_new(json, "originalDst", original ? original : json_null());
    json_object_set_new(json, "actualDst", json_string(connection->inbound ? target.text : next_hop.text));
    json_object_set_new(json, "protocol",
                        json_string(connection->crosses_networks ? "DOUBLEHBONE"
                                    : connection->tunnelled      ? "HBONE"
                                                                 : "TCP"));
    if (connection->peer_identity)
        json_object_set_new(json, "peerIdentity", json_string(connection->peer_identity));
    json_object_set_new(json, "bytesSent", json_integer((json_int_t)connection->bytes_sent));
    json_object_set_new(json, "bytesReceived", json_integer((json_int_t)connection->bytes_received));
    json_object_set_new(json, "ageMs", json_integer(connection->age_ms));
    return json;
}

json_t *connection_list_to_json(struct datapath_pod *pod)
{
    struct copies copies = {0};
    datapath_visit_connections(pod, copy_connection, &copies);
    VECTOR_SORT(&copies.connections, compare_ages);
    json_t *lists = copies.connections.len > 0 ? json_pack("{s[] s[]}", "inbound", "outbound") : NULL;
    VECTOR_FOR_EACH (connection, &copies.connections)
        json_array_append_new(JSON_AT(lists, connection->inbound ? "inbound" : "outbound"),
                              connection_to_json(connection));
    VECTOR_DONE(&copies.connections);
    arena_done(&copies.texts);
    return lists;
}
