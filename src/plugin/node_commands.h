/* What an operator can run on a node. They need no agent, no API server and no other program. */
#pragma once

#include <stdbool.h>

/* Whether this node has been released from the mesh. */
bool glass_is_broken(void);
/* Returns the exit code. */
int node_command_run(int argc, char **argv);
