/* Where a sandbox keeps its files: a directory that only its user can enter, chosen by LATEEN_SANDBOX. */
#pragma once

#include "base/error.h"

#include <sys/types.h>

/* Below that directory. */
#define SANDBOX_STORE "store"
#define SANDBOX_SOCKET "supervisor.sock"
#define SANDBOX_LOGS "logs"

/* The directory, which may not exist and which the caller frees. One that another user could have made is EACCES. */
struct error *sandbox_locate(char **ret_directory) MUST_USE;
/* ESRCH, with how to start one. */
struct error *sandbox_not_running(void) ALLOCATES;
/* The directory of a sandbox that is running, or else that error. */
struct error *sandbox_locate_running(char **ret_directory) MUST_USE;
/* The directory store of the running sandbox, which the caller frees. Fails as above. */
struct error *sandbox_find_store(char **ret_directory) MUST_USE;

/* Creates the directory if need be, and keeps other commands from starting or removing this sandbox until *ret_fd is
 * closed. */
struct error *sandbox_claim(const char *directory, int *ret_fd) MUST_USE;
/* Marks the calling process as the sandbox's supervisor for as long as it lives. */
struct error *sandbox_mark_supervisor(const char *directory) MUST_USE;
/* -1 if there is none; zero if it is in a PID namespace that the caller cannot see. */
pid_t sandbox_supervisor_pid(const char *directory);

/* The log of "control", or of a role on a node. The caller frees it. */
char *sandbox_log_path(const char *directory, const char *role, const char *node) ALLOCATES;
