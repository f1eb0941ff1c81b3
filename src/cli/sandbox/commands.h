/* The subcommands of 'lateen sandbox'. */
#pragma once

#include "cli/command.h"

int sandbox_command_apply(int argc, char **argv);
int sandbox_command_delete(int argc, char **argv);
int sandbox_command_down(int argc, char **argv);
int sandbox_command_exec(int argc, char **argv);
int sandbox_command_logs(int argc, char **argv);
int sandbox_command_restart(int argc, char **argv);
int sandbox_command_status(int argc, char **argv);
int sandbox_command_up(int argc, char **argv);
