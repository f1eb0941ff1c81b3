#include "base/fd.h"
#include "cli/sandbox/commands.h"
#include "sandbox/location.h"
#include "sandbox/plan/plan.h"

#include <fcntl.h>
#include <stdio.h>

static struct error *print_log(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_from_errno(errno, "open %s", path);
    /* A long log has a hole in place of its start, and then the rest of a line. */
    bool in_lost_line = lseek(fd, 0, SEEK_DATA) > 0;
    uint8_t bytes[16 * KIB];
    for (ssize_t len; (len = read(fd, bytes, sizeof(bytes))) != 0;) {
        if (len < 0)
            return error_from_errno(errno, "read %s", path);
        struct slice rest = slice_of(bytes, (size_t)len), lost;
        in_lost_line = in_lost_line && !slice_take_until(&rest, '\n', &lost);
        if (!in_lost_line)
            fwrite(rest.data, 1, rest.len, stdout);
    }
    return NULL;
}

static struct error *print_node_logs(const char *directory, const char *role, const char *only)
{
    bool found = false;
    for (int number = 1; number <= PLAN_MAX_NODES; number++) {
        AUTO_FREE char *node = xasprintf("node%d", number), *path = sandbox_log_path(directory, role, node);
        if ((only && !text_equal(node, only)) || access(path, F_OK) < 0)
            continue;
        found = true;
        if (!only && fflush(stdout) == 0)
            fprintf(stderr, "==> %s on %s <==\n", role, node);
        TRY(print_log(path));
    }
    return found ? NULL : error_new(ENOENT, "no %s has run on %s", role, text_or(only, "any node"));
}

/* Reads the files itself, so that it also works after a crash. */
static struct error *print_logs(const char *role, bool per_node, const char *node)
{
    AUTO_FREE char *directory = NULL;
    TRY(sandbox_locate(&directory));
    if (access(directory, F_OK) < 0)
        return sandbox_not_running();
    if (per_node)
        return print_node_logs(directory, role, node);
    AUTO_FREE char *path = sandbox_log_path(directory, role, NULL);
    return print_log(path);
}

int sandbox_command_logs(int argc, char **argv)
{
    const char *node = NULL;
    const struct usage usage = {
        .name = "lateen sandbox logs",
        .operands = "control|agent|proxy|supervisor",
        .description = "Prints what a role has logged since the sandbox came up, across its restarts.",
        .example = "lateen sandbox logs proxy --node node2",
        .flags = (const struct flag[]){{"node", 0, "NODE", "Only on this node (default: on each)", .text = &node}, {0}},
        .min_operands = 1,
        .max_operands = 1,
    };
    struct arguments arguments;
    if (!command_parse(&usage, argc, argv, &arguments))
        return arguments.exit_code;
    const char *role = arguments.operands[0];
    bool per_node = text_equal(role, "agent") || text_equal(role, "proxy");
    if (!per_node && !text_equal(role, "control") && !text_equal(role, "supervisor"))
        return command_misused(&usage, "expected control, agent, proxy or supervisor, not \"%s\"", role);
    return command_failed(print_logs(role, per_node, node));
}
