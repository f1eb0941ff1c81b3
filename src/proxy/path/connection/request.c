#include "proxy/path/connection/request.h"

#include "base/text.h"
#include "mesh/inbound.h"
#include "proxy/path/telemetry/baggage.h"
#include "proxy/path/tunnel/tunnel.h"

/* What W3C Baggage asks receivers to take; the rest is ignored. */
enum { MAX_BAGGAGE_LEN = 8 * KIB };

void request_send(struct connection *connection)
{
    const struct traffic *traffic = &connection->traffic;
    struct buffer *text = &connection->shard->worker->scratch;
    buffer_truncate(text, 0);
    baggage_add(traffic->source, text);
    size_t baggage_len = text->len;
    forwarded_add(&traffic->source_address, traffic->service, text);
    size_t forwarded_len = text->len - baggage_len;
    traceparent_add(text);

    struct slice rest = buffer_slice(text);
    struct h2_fields fields = {0};
    fields.values[H2_FIELD_METHOD] = SLICE_LITERAL("CONNECT");
    fields.values[H2_FIELD_AUTHORITY] = slice_of_text(traffic->authority);
    fields.values[H2_FIELD_BAGGAGE] = slice_take_at_most(&rest, baggage_len);
    fields.values[H2_FIELD_FORWARDED] = slice_take_at_most(&rest, forwarded_len);
    fields.values[H2_FIELD_TRACEPARENT] = rest;
    if (connection->layer == LAYER_INNER)
        fields.values[H2_FIELD_FORWARDED_NETWORK] =
            slice_of_text(text_or(connection->shard->pod->datapath->settings.network, traffic->source->network));

    struct tunnel *tunnel = connection->stream.tunnel;
    h2_request(&tunnel->h2, &connection->stream.h2, &fields);
    tunnel_send_soon(tunnel);
}

struct request *request_read(const struct h2_headers *headers, const struct datapath_settings *settings)
{
    struct request *request = NEW(struct request);
    struct slice baggage = h2_header(headers, H2_FIELD_BAGGAGE);
    request->forwarded_host = slice_dup(forwarded_host(h2_header(headers, H2_FIELD_FORWARDED)));
    request->baggage = slice_dup(slice_take_at_most(&baggage, settings->no_response_baggage ? 0 : MAX_BAGGAGE_LEN));
    request->from_other_network =
        settings->is_gateway ||
        (h2_headers_have(headers, H2_FIELD_FORWARDED_NETWORK) &&
         !slice_is_ignoring_case(h2_header(headers, H2_FIELD_FORWARDED_NETWORK), settings->network));
    return request;
}

void request_free(struct request *request)
{
    if (!request)
        return;
    for (size_t i = 0; i < request->tried_count; i++)
        workload_release(request->tried[i]);
    free(request->forwarded_host);
    free(request->baggage);
    buffer_done(&request->proxy_header);
    free(request);
}

void request_answer(struct connection *connection, unsigned status)
{
    struct buffer *text = &connection->shard->worker->scratch;
    buffer_truncate(text, 0);
    buffer_add_decimal(text, status);
    size_t status_len = text->len;
    if (status == INBOUND_OK && !connection->shard->pod->datapath->settings.no_response_baggage)
        baggage_add(connection->traffic.destination, text);

    struct slice rest = buffer_slice(text);
    struct h2_fields fields = {0};
    fields.values[H2_FIELD_STATUS] = slice_take_at_most(&rest, status_len);
    fields.values[H2_FIELD_BAGGAGE] = rest;
    h2_respond(&connection->stream.tunnel->h2, &connection->stream.h2, &fields, status != INBOUND_OK);
    tunnel_send_soon(connection->stream.tunnel);
}

void request_refuse(struct connection *connection)
{
    unsigned status = connection->flag == FLAG_DENY ? STATUS_DENIED : connection->refusal_status;
    request_answer(connection, status != 0 ? status : INBOUND_UNAVAILABLE);
}
