/* POST /logging, by which a role's log filter is read and changed while it runs: ?level=LIST adds to it, and ?reset
 * first restores the one that it started with. */
#pragma once

#include "net/http_server.h"

/* A route's handler. It refuses peers that are not on loopback. */
void log_route_serve(void *context, struct http_request *request);
/* For a role that reads the level in its own way. `notes` are whole lines, which follow the answer. */
void log_route_reply(struct http_request *request, const char *level, const char *notes);
