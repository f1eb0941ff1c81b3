/* For what cannot be undone, or ends the process. */
#pragma once

#include "unit.h"

#include "base/fd.h"
#include "base/file.h"

#include <sys/wait.h>

/* Returns the wait status of a child that exits with the result of `run`, and appends its stderr to `output`. */
static inline int run_in_child(int (*run)(void), struct buffer *output)
{
    int ends[2], status = 0;
    assert_int_equal(pipe(ends), 0);
    AUTO_CLOSE int reader = ends[0], writer = ends[1];
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0)
        _exit(dup2(writer, STDERR_FILENO) < 0 ? EXIT_FAILURE : run());
    close_fd(&writer);
    assert_ok(file_read_fd(reader, "the child's stderr", MIB, output));
    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}
