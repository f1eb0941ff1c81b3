#include "cli/command.h"

int command_control(int argc UNUSED, char **argv UNUSED)
{
    return command_failed(error_new(ENOSYS, "control is not written yet"));
}
