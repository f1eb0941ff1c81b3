/* An open connection: moves plaintext, passes on each side's end or reset, and decides when it is over. */
#pragma once

#include "proxy/path/connection/connection.h"

/* Opens a connection that has both its sides, and takes over its task. */
void relay_start(struct connection *connection);
/* The same for one that another proxy has opened. */
void relay_resume(struct connection *connection);
