#include "cli/command.h"

int command_agent(int argc UNUSED, char **argv UNUSED)
{
    return command_failed(error_new(ENOSYS, "agent is not written yet"));
}
