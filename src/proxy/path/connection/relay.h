/* An open connection: moves plaintext, passes on each side's end or reset, and decides when it is over. */
#pragma once

#include "proxy/path/connection/connection.h"

/* A read of this much suggests that more will follow. */
enum { BULK_READ_LEN = 8 * KIB };

/* May free the connection. */
void relay_run(struct connection *connection);

/* Reading that side has returned nothing, for good. */
void side_note_drained(struct side *side);
