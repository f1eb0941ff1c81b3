/* Serves the debug pages over HTTP, and over xDS as istioctl asks for them. Each takes a struct control. */
#pragma once

#include "net/grpc/server.h"
#include "net/http_server.h"

enum { DEBUG_MAX_REQUEST_BYTES = 64 * KIB };

void debug_serve_http(void *control, struct http_request *request);
void debug_serve_grpc(void *context, struct grpc_call *call);
