#include "sandbox/supervisor/probe.h"

#include <event2/buffer.h>
#include <event2/http.h>

enum { TIME_LIMIT_SECONDS = 2, MAX_BODY = 1 << 20 };

static void on_response(struct evhttp_request *request, void *context)
{
    struct probe *probe = context;
    probe->answered = true;
    probe->succeeded = request && evhttp_request_get_response_code(request) == HTTP_OK;
    if (!probe->succeeded)
        return;
    struct evbuffer *body = evhttp_request_get_input_buffer(request);
    buffer_add(&probe->body, slice_of(evbuffer_pullup(body, -1), evbuffer_get_length(body)));
}

static void hang_up(struct probe *probe)
{
    if (probe->connection)
        evhttp_connection_free(TAKE_PTR(probe->connection));
    probe->answered = probe->succeeded = false;
}

void probe_done(struct probe *probe)
{
    hang_up(probe);
    buffer_done(&probe->body);
}

bool probe_poll(struct probe *probe, struct event_base *loop, struct ip_port server, const char *path,
                const char *token)
{
    if (probe->connection && !probe->answered)
        return false;
    bool succeeded = probe->succeeded;
    hang_up(probe);
    if (succeeded)
        return true;
    buffer_truncate(&probe->body, 0);
    probe->connection =
        must_allocate(evhttp_connection_base_new(loop, NULL, ip_addr_to_text(&server.ip).text, server.port));
    evhttp_connection_set_timeout(probe->connection, TIME_LIMIT_SECONDS);
    evhttp_connection_set_max_body_size(probe->connection, MAX_BODY);
    struct evhttp_request *request = must_allocate(evhttp_request_new(on_response, probe));
    evhttp_add_header(evhttp_request_get_output_headers(request), "Host", ip_port_to_text(&server).text);
    evhttp_add_header(evhttp_request_get_output_headers(request), "Connection", "close");
    AUTO_FREE char *credentials = token ? xasprintf("Bearer %s", token) : NULL;
    if (credentials)
        evhttp_add_header(evhttp_request_get_output_headers(request), "Authorization", credentials);
    if (evhttp_make_request(probe->connection, request, EVHTTP_REQ_GET, path) < 0)
        probe->answered = true;
    return false;
}
