#include "cli/command.h"

int command_why(int argc UNUSED, char **argv UNUSED)
{
    return command_failed(error_new(ENOSYS, "why is not written yet"));
}
