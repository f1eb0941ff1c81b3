/* The supervisor's children. */
#pragma once

#include "base/error.h"
#include "base/list.h"
#include "base/text.h"

#include <sys/types.h>

/* Zeroed is a process that was never started. */
struct process {
    pid_t pid;       /* Zero unless it is running. */
    pid_t outer_pid; /* As users see it. */
    int status;      /* From waitpid, once it has ended. */
    struct list link;
};

struct process_table {
    struct list running;
    int outer_proc;
};

struct program {
    const char *const *argv;           /* argv[0] is the path. */
    const struct text_list *variables; /* "NAME=value", laid over the supervisor's environment. */
    int input_fd;
    int output_fd;
    int error_fd;
    struct error *(*prepare)(const void *context); /* Runs in the child. */
    const void *context;
};

/* Returns once the program has been executed, or has failed to be. `process` must not move while it runs. */
struct error *process_start(struct process_table *table, const struct program *program, struct process *process)
    MUST_USE;
/* Each is harmless on a process that is not running. */
void process_signal(const struct process *process, int signal_number);
void process_abandon(struct process *process); /* Kills it, and does not wait. */
/* "exited with status 1" or "was killed by SIGSEGV". The caller frees it. */
char *process_describe_end(const struct process *process) ALLOCATES;

/* Collects every child that has ended, orphans and nft included, so no nft job may be running. */
void process_table_reap(struct process_table *table);

/* Kills every process of the sandbox that is in that UTS namespace. */
void kill_processes_in(int uts_fd);
