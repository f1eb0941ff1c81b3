#include "net/log_route.h"

#include "base/log.h"
#include "base/text.h"

void log_route_reply(struct http_request *request, const char *level, const char *notes)
{
    AUTO_ERROR struct error *error = log_filter_change(level, http_request_query(request, "reset"));
    if (error) {
        http_reply_text(request, 400, "%s\n", error->text);
        return;
    }
    AUTO_BUFFER struct buffer filter = {0};
    log_filter_describe(&filter);
    http_reply_text(request, 200, "current log level is %s\n%s", buffer_text(&filter), notes);
}

void log_route_serve(void *context UNUSED, struct http_request *request)
{
    struct ip_port peer = http_request_peer(request);
    if (ip_addr_is_loopback(&peer.ip))
        log_route_reply(request, text_or(http_request_query(request, "level"), ""), "");
    else
        http_reply_text(request, 403, "this route is served only on loopback\n");
}
