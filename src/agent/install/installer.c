#include "agent/install/installer.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/log.h"
#include "base/metrics.h"
#include "base/plugin_protocol.h"
#include "net/loop.h"

#include <sys/inotify.h>
#include <sys/stat.h>

#define MAX_PROGRAM_SIZE (64 * MIB)
/* For what inotify does not report, such as a change behind a symbolic link, and to try again after a failure. */
#define RECHECK_MS SECONDS(5)
/* So many writes, each this soon after the last, mean that another program is undoing them. */
enum { FIGHT_WRITES = 5, FIGHT_GAP_MS = 2000, FIGHT_PAUSE_MS = 500 };

enum outcome { OUTCOME_SUCCESS, OUTCOME_NO_PROGRAM, OUTCOME_NO_CONFIG };
static const char *const outcome_names[] = {"SUCCESS", "COPY_BINARIES_FAILURE", "CREATE_CNI_CONFIG_FAILURE"};

struct installer {
    const struct install_settings *settings;
    struct installer_listener listener;
    json_t *entry;
    char *program_path, *glass_path;
    struct stat verified; /* The program, when its content was last compared. */
    int inotify_fd;
    struct event *readable;
    struct timer *next_pass;
    bool installing, glass_broken;
    char *failure;
    int64_t last_write_ms;
    unsigned writes_in_a_row;
    uint64_t outcome_counts[ARRAY_LEN(outcome_names)];
};

DEFINE_AUTO(struct installer *, installer_free)

static bool is_unchanged(const struct stat *now, const struct stat *before)
{
    return now->st_ino == before->st_ino && now->st_size == before->st_size && now->st_mode == before->st_mode &&
           now->st_ctim.tv_sec == before->st_ctim.tv_sec && now->st_ctim.tv_nsec == before->st_ctim.tv_nsec;
}

static struct error *install_program(struct installer *installer, bool *wrote)
{
    const char *path = installer->program_path;
    struct stat status;
    bool runnable = stat(path, &status) == 0 && (status.st_mode & S_IXUSR);
    if (runnable && is_unchanged(&status, &installer->verified))
        return NULL;
    AUTO_BUFFER struct buffer wanted = {0}, present = {0};
    TRY(file_read(installer->settings->program, MAX_PROGRAM_SIZE, &wanted));
    error_free(file_read(path, MAX_PROGRAM_SIZE, &present));
    file_remove_temporaries(path);
    if (runnable && slice_equal(buffer_slice(&wanted), buffer_slice(&present))) {
        installer->verified = status;
        return NULL;
    }
    TRY(file_replace(path, buffer_slice(&wanted), 0755, FILE_SURVIVES_POWER_LOSS));
    *wrote = true;
    return NULL;
}

static void note_write(struct installer *installer)
{
    int64_t now = clock_monotonic_ms();
    installer->writes_in_a_row = now - installer->last_write_ms < FIGHT_GAP_MS ? installer->writes_in_a_row + 1 : 1;
    installer->last_write_ms = now;
    if (installer->writes_in_a_row < FIGHT_WRITES)
        log_info("install", "installed the plugin in %s and %s", installer->settings->bin_directory,
                 installer->settings->placement.directory);
    else if (installer->writes_in_a_row == FIGHT_WRITES)
        log_warn("install", "another program keeps undoing the plugin's install; for Cilium, set cni.exclusive=false");
}

static bool is_fighting(const struct installer *installer)
{
    return installer->writes_in_a_row >= FIGHT_WRITES && clock_monotonic_ms() - installer->last_write_ms < FIGHT_GAP_MS;
}

static void install(struct installer *installer)
{
    bool wrote = false;
    enum outcome outcome = OUTCOME_NO_PROGRAM;
    AUTO_ERROR struct error *error = install_program(installer, &wrote);
    if (!error) {
        error = cni_directory_install(&installer->settings->placement, installer->entry, &wrote);
        outcome = error ? OUTCOME_NO_CONFIG : OUTCOME_SUCCESS;
    }
    AUTO_FREE char *earlier = installer->failure;
    installer->failure = error ? xasprintf("the plugin is not installed: %s", error->text) : NULL;
    if (!wrote && text_equal(earlier, installer->failure))
        return;
    installer->outcome_counts[outcome]++;
    if (error)
        log_warn("install", "%s", installer->failure);
    else
        note_write(installer);
}

/* Each pass watches anew, since a directory may have been replaced. Without inotify, passes are merely rarer. */
static void watch(const struct installer *installer, const char *directory)
{
    inotify_add_watch(installer->inotify_fd, directory, IN_CLOSE_WRITE | IN_CREATE | IN_DELETE | IN_MOVE | IN_ATTRIB);
}

static void on_pass(void *context)
{
    struct installer *installer = context;
    timer_start(installer->next_pass, RECHECK_MS);
    if (installer->readable)
        event_add(installer->readable, NULL);
    watch(installer, installer->settings->bin_directory);
    watch(installer, installer->settings->placement.directory);
    if (installer->installing)
        install(installer);
    bool broken = access(installer->glass_path, F_OK) == 0;
    if (broken != installer->glass_broken) {
        installer->glass_broken = broken;
        installer->listener.glass_changed(installer->listener.context, broken);
    }
}

static void on_readable(evutil_socket_t fd, short what UNUSED, void *context)
{
    struct installer *installer = context;
    char events[4096];
    while (read(fd, events, sizeof(events)) > 0)
        continue;
    /* A write that fails causes events of its own. */
    bool pausing = is_fighting(installer) || installer->failure;
    timer_start(installer->next_pass, pausing ? FIGHT_PAUSE_MS : 0);
}

struct error *installer_open(struct event_base *loop, const struct install_settings *settings, json_t *entry,
                             const struct installer_listener *listener, struct installer **ret)
{
    AUTO(installer_free) struct installer *installer = NEW(struct installer);
    *installer = (struct installer){
        .settings = settings,
        .listener = *listener,
        .entry = entry,
        .program_path = xasprintf("%s/%s", settings->bin_directory, JSON_TEXT(entry, "type")),
        .glass_path = xasprintf("%s/" PLUGIN_GLASS_FILE, settings->bin_directory),
        .inotify_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC),
    };
    if (installer->inotify_fd >= 0)
        installer->readable = must_allocate(event_new(loop, installer->inotify_fd, EV_READ, on_readable, installer));
    else
        log_warn("install", "changes to the plugin's files will be noticed late: inotify: %s", strerror(errno));
    installer->next_pass = timer_new(loop, on_pass, installer);
    if (access(settings->program, R_OK) < 0)
        return error_from_errno(errno, "find the plugin to install: %s", settings->program);
    installer->installing = access(installer->program_path, F_OK) == 0;
    on_pass(installer);
    *ret = TAKE_PTR(installer);
    return NULL;
}

void installer_start(struct installer *installer)
{
    installer->installing = true;
    on_pass(installer);
}

void installer_free(struct installer *installer)
{
    if (!installer)
        return;
    if (installer->readable)
        event_free(installer->readable);
    close_fd(&installer->inotify_fd);
    timer_free(installer->next_pass);
    json_decref(installer->entry);
    free(installer->program_path);
    free(installer->glass_path);
    free(installer->failure);
    free(installer);
}

struct error *installer_withdraw(struct installer *installer)
{
    installer->installing = false;
    return error_wrap(cni_directory_clean(installer->settings->placement.directory),
                      "remove the plugin's configuration");
}

struct error *installer_uninstall(struct installer *installer)
{
    TRY(installer_withdraw(installer));
    file_remove_temporaries(installer->program_path);
    return file_remove(installer->program_path);
}

bool installer_is_behind_multus(const struct installer *installer)
{
    const struct cni_placement *placement = &installer->settings->placement;
    return placement->mode == CNI_MODE_MULTUS || cni_directory_has_multus(placement->directory);
}

const char *installer_why_unready(const struct installer *installer)
{
    if (installer->glass_broken)
        return "this node is released from the mesh; `" PLUGIN_NAME " break-glass --undo` brings it back";
    if (!installer->installing)
        return "the plugin is not installed";
    return is_fighting(installer) ? "another program keeps undoing the plugin's install" : installer->failure;
}

void installer_write_metrics(const struct installer *installer, struct buffer *out)
{
    static const struct metric ready = {"istio_cni_install_ready", METRIC_GAUGE, "Whether new pods meet the plugin."};
    static const struct metric installs = {"istio_cni_installs", METRIC_COUNTER, "Attempts to install the plugin."};
    static const struct metric glass = {"lateen_agent_glass_broken", METRIC_GAUGE,
                                        "Whether the break-glass command has released this node."};
    metrics_write_single(out, &ready, !installer_why_unready(installer));
    metrics_write_by_label(out, &installs, "result", outcome_names, installer->outcome_counts,
                           ARRAY_LEN(outcome_names));
    metrics_write_single(out, &glass, installer->glass_broken);
}
