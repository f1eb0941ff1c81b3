/* The control plane's HTTP routes: /ready, /version, /metrics and /debug/.... */
#pragma once

#include "control/control.h"
#include "net/http_server.h"

/* It does not listen yet. */
struct http_server *status_server_new(struct control *control) ALLOCATES;
