#include "cli/command.h"

int command_get(int argc UNUSED, char **argv UNUSED)
{
    return command_failed(error_new(ENOSYS, "get is not written yet"));
}
