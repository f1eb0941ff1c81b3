#include "plugin/node_commands.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/plugin_protocol.h"
#include "net/kernel/capture.h"
#include "net/kernel/netns.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>

enum { EXIT_MISUSED = 2 };

static const char help[] =
    "Lateen's CNI plugin. The container runtime runs it with no arguments; root on the node can run these:\n"
    "\n"
    "  " PLUGIN_NAME " break-glass           Release this node from the mesh until that is undone. Its pods start\n"
    "                                   without the agent, and talk with no encryption and no policy\n"
    "  " PLUGIN_NAME " break-glass --undo    Bring it back\n"
    "  " PLUGIN_NAME " break-glass --status  Say which holds; exit 1 if the node is released\n"
    "  " PLUGIN_NAME " yield                 Stop capturing in the pods that Istio's agent has taken over\n"
    "\n"
    "Example:\n"
    "  sudo /opt/cni/bin/" PLUGIN_NAME " break-glass\n";

/* Beside the program, where the agent sees it and a reboot keeps it. */
static struct error *find_glass(char **ret_path)
{
    char self[PATH_MAX] = {0};
    if (readlink("/proc/self/exe", self, sizeof(self) - 1) < 0)
        return error_from_errno(errno, "find this program");
    *ret_path = xasprintf("%s/" PLUGIN_GLASS_FILE, dirname(self));
    return NULL;
}

bool glass_is_broken(void)
{
    AUTO_FREE char *path = NULL;
    error_free(find_glass(&path));
    return path && access(path, F_OK) == 0;
}

struct sweep {
    bool only_if_istio;
    VECTOR(struct netns_id) seen;
    unsigned stopped, left, failed;
};

/* Returns whether it is new. */
static bool note_seen(struct sweep *sweep, struct netns_id id)
{
    VECTOR_FOR_EACH (seen, &sweep->seen) {
        if (netns_id_equal(*seen, id))
            return false;
    }
    VECTOR_PUSH(&sweep->seen, id);
    return true;
}

static struct error *visit(struct sweep *sweep, const char *pid)
{
    AUTO_FREE char *path = xasprintf("/proc/%s/ns/net", pid);
    AUTO_CLOSE int fd = -1;
    struct netns_id id = {0};
    AUTO_ERROR struct error *error = netns_open(path, &fd, &id);
    if (error) /* The process may have ended, or be a zombie. */
        return error->code == ENOENT || error->code == ESRCH ? NULL : TAKE_PTR(error);
    if (!note_seen(sweep, id))
        return NULL;
    struct capture_survey survey = {0};
    TRY(capture_survey(fd, &survey));
    if (survey.lateen && sweep->only_if_istio && !survey.istio) {
        sweep->left++;
    } else if (survey.lateen) {
        TRY(capture_stop(fd));
        sweep->stopped++;
    }
    return NULL;
}

/* The agent's files may be lost or wrong, so this goes by the processes. One failure does not hold up the rest. */
static struct error *sweep_pods(struct sweep *sweep)
{
    AUTO_TEXT_LIST struct text_list names = {0};
    struct netns_id node = {0};
    TRY(netns_identify(NETNS_CURRENT, &node));
    TRY(file_list_directory("/proc", &names));
    note_seen(sweep, node);
    VECTOR_FOR_EACH (name, &names) {
        if (!slice_parse_uint(slice_of_text(*name), INT_MAX, &(uint64_t){0}))
            continue;
        AUTO_ERROR struct error *error = visit(sweep, *name);
        if (error)
            fprintf(stderr, PLUGIN_NAME ": process %s: %s\n", *name, error->text);
        sweep->failed += error != NULL;
    }
    VECTOR_DONE(&sweep->seen);
    printf("Stopped capturing in %u pod%s.\n", sweep->stopped, sweep->stopped == 1 ? "" : "s");
    return sweep->failed ? error_new(EIO, "some pods may still be captured; run this again") : NULL;
}

static struct error *break_glass(void)
{
    AUTO_FREE char *path = NULL;
    TRY(find_glass(&path));
    AUTO_FREE char *note = xasprintf("Released from the mesh at %s. To undo: " PLUGIN_NAME " break-glass --undo\n",
                                     time_to_text(clock_wall_ms()).text);
    /* First, or an agent would put the rules back. A disk that is full must not keep the pods captured, though. */
    AUTO_ERROR struct error *unwritten = file_replace(path, slice_of_text(note), 0644, FILE_SURVIVES_POWER_LOSS);
    AUTO_ERROR struct error *unswept = sweep_pods(&(struct sweep){0});
    if (unwritten)
        return error_wrap(TAKE_PTR(unwritten), "new pods still need the agent");
    puts("This node is released: its pods have no encryption and no policy until `" PLUGIN_NAME
         " break-glass --undo`.");
    return unswept ? TAKE_PTR(unswept) : capture_remove_node_table();
}

static struct error *undo(void)
{
    AUTO_FREE char *path = NULL;
    TRY(find_glass(&path));
    TRY(file_remove(path));
    puts("New pods wait for the agent again, and the agent captures those that are running.");
    return NULL;
}

static struct error *yield(void)
{
    struct sweep sweep = {.only_if_istio = true};
    TRY(sweep_pods(&sweep));
    if (sweep.left > 0)
        return error_new(EAGAIN, "Istio's agent has yet to take over %u more; run this again later", sweep.left);
    return capture_remove_node_table();
}

static int run_as_root(const char *name, struct error *(*command)(void))
{
    AUTO_ERROR struct error *error = geteuid() == 0 ? command() : error_new(EPERM, "%s needs root", name);
    if (error)
        fprintf(stderr, PLUGIN_NAME ": %s\n", error->text);
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int show_status(void)
{
    bool broken = glass_is_broken();
    puts(broken ? "This node is released from the mesh." : "This node is not released.");
    return broken ? EXIT_FAILURE : EXIT_SUCCESS;
}

int node_command_run(int argc, char **argv)
{
    const char *command = argv[1], *last = argv[argc - 1];
    if (text_equal(last, "--help") || text_equal(last, "-h")) {
        fputs(help, stdout);
        return EXIT_SUCCESS;
    }
    bool is_glass = text_equal(command, "break-glass");
    if (argc == 2 && text_equal(command, "yield"))
        return run_as_root(command, yield);
    if (argc == 2 && is_glass)
        return run_as_root(command, break_glass);
    if (argc == 3 && is_glass && text_equal(last, "--undo"))
        return run_as_root(command, undo);
    if (argc == 3 && is_glass && text_equal(last, "--status"))
        return show_status();
    fputs(help, stderr);
    return EXIT_MISUSED;
}
