#include "cli/command.h"

int command_sandbox(int argc UNUSED, char **argv UNUSED)
{
    return command_failed(error_new(ENOSYS, "sandbox is not written yet"));
}
