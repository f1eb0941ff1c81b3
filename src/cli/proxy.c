#include "cli/command.h"

int command_proxy(int argc UNUSED, char **argv UNUSED)
{
    return command_failed(error_new(ENOSYS, "proxy is not written yet"));
}
