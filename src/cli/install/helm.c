#include "cli/install/helm.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/file_tree.h"
#include "cli/install/chart.h"

#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define MAX_OUTPUT_BYTES (64 * MIB)
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

struct words VECTOR_BODY(const char *);

void helm_done(struct helm *helm)
{
    if (helm->chart)
        error_free(file_tree_remove(helm->chart));
    free(helm->chart);
}

/* `streams` become its standard input, output and error. */
static struct error *run_to_end(const struct words *argv, const int streams[3], int *ret_status)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < 3; i++)
        posix_spawn_file_actions_adddup2(&actions, streams[i], i);
    pid_t pid;
    signal(SIGCHLD, SIG_DFL); /* If our parent left it ignored, there would be no status to wait for. */
    int code = posix_spawnp(&pid, "helm", &actions, NULL, (char *const *)argv->items, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (code == ENOENT)
        return error_new(ENOENT, "Helm is not on PATH; this needs version 3 or later");
    if (code != 0)
        return error_from_errno(code, "run helm");
    while (waitpid(pid, ret_status, 0) < 0) {
        if (errno != EINTR)
            return error_from_errno(errno, "wait for helm");
    }
    return NULL;
}

static struct error *read_back(int fd, struct buffer *out)
{
    lseek(fd, 0, SEEK_SET);
    return file_read_fd(fd, "Helm's output", MAX_OUTPUT_BYTES, out);
}

static void add_option(struct words *argv, const char *name, const char *value)
{
    if (!value)
        return;
    VECTOR_PUSH(argv, name);
    VECTOR_PUSH(argv, value);
}

/* `values` may be NULL. They go through memory, since they may hold secrets. */
static struct error *run(const struct helm *helm, const char *const *arguments, const json_t *values,
                         struct buffer *out)
{
    AUTO_VECTOR struct words argv = {0};
    VECTOR_PUSH(&argv, "helm");
    for (const char *const *word = arguments; *word; word++)
        VECTOR_PUSH(&argv, *word);
    add_option(&argv, "--namespace", helm->namespace);
    add_option(&argv, "--kubeconfig", helm->cluster->kubeconfig);
    add_option(&argv, "--kube-context", helm->cluster->context);
    add_option(&argv, "--values", values ? "-" : NULL);
    VECTOR_PUSH(&argv, NULL);
    AUTO_CLOSE int input = memfd_create("input", MFD_CLOEXEC), output = memfd_create("output", MFD_CLOEXEC),
                   errors = memfd_create("errors", MFD_CLOEXEC);
    if (input < 0 || output < 0 || errors < 0 || (values && json_dumpfd(values, input, 0) < 0))
        return error_from_errno(errno, "prepare to run helm");
    lseek(input, 0, SEEK_SET);
    int status = 0;
    TRY(run_to_end(&argv, (const int[]){input, output, errors}, &status));
    if (status == 0)
        return out ? read_back(output, out) : NULL;
    if (WIFSIGNALED(status))
        return error_new(ECANCELED, "helm %s was ended by signal %d", arguments[0], WTERMSIG(status));
    AUTO_BUFFER struct buffer complaint = {0};
    TRY(read_back(errors, &complaint));
    return error_new(EIO, "helm %s: %.*s", arguments[0], SLICE_ARGS(slice_trim(buffer_slice(&complaint))));
}

static struct error *run_for_json(const struct helm *helm, const char *const *arguments, json_t **ret)
{
    AUTO_BUFFER struct buffer out = {0};
    TRY(run(helm, arguments, NULL, &out));
    if (!slice_is(slice_trim(buffer_slice(&out)), "null"))
        return error_wrap(json_parse(buffer_slice(&out), ret), "helm %s", arguments[0]);
    *ret = json_object();
    return NULL;
}

/* The chart that `make push` pushes names its image itself. The chart in this program does not, so applying it over
 * such a release would lose the image. */
static struct error *keep_charts_image(const struct helm *helm, const char *name, json_t *values)
{
    if (*JSON_TEXT(values, "image", "repository"))
        return NULL;
    AUTO_JSON json_t *all = NULL;
    TRY(run_for_json(helm, WORDS("get", "values", name, "--all", "--output=json"), &all));
    if (*JSON_TEXT(all, "image", "repository"))
        json_object_set(values, "image", JSON_AT(all, "image"));
    return NULL;
}

struct error *helm_list(struct helm *helm, json_t **ret_releases)
{
    AUTO_JSON json_t *all = NULL, *ours = json_array();
    TRY(run_for_json(helm, WORDS("list", "--deployed", "--failed", "--pending", "--uninstalling", "--output=json"),
                     &all));
    JSON_FOR_EACH (release, all) {
        json_t *values = NULL;
        struct slice version = slice_of_text(JSON_TEXT(release, "chart"));
        if (!slice_take_prefix(&version, "lateen-") || version.len == 0 || !strchr("0123456789", version.data[0]))
            continue;
        TRY(run_for_json(helm, WORDS("get", "values", JSON_TEXT(release, "name"), "--output=json"), &values));
        json_object_set_new(release, "values", values);
        TRY(keep_charts_image(helm, JSON_TEXT(release, "name"), values));
        json_array_append(ours, release);
    }
    *ret_releases = TAKE_PTR(ours);
    return NULL;
}

struct error *helm_render(struct helm *helm, const json_t *release, struct buffer *out)
{
    if (!helm->chart)
        TRY(chart_unpack(&helm->chart));
    /* With no cluster to ask, Helm may assume a version that the chart refuses. */
    struct error *error =
        run(helm, WORDS("template", JSON_TEXT(release, "name"), helm->chart, "--no-hooks", "--kube-version=1.34.0"),
            JSON_AT(release, "values"), out);
    if (error && error->code == EIO)
        error->code = EINVAL;
    return error;
}

struct error *helm_apply(struct helm *helm, const json_t *release)
{
    if (!helm->chart)
        TRY(chart_unpack(&helm->chart));
    return run(helm, WORDS("upgrade", JSON_TEXT(release, "name"), helm->chart, "--install", "--reset-values"),
               JSON_AT(release, "values"), NULL);
}

struct error *helm_uninstall(struct helm *helm, const json_t *release, enum helm_hooks hooks, int64_t limit_ms)
{
    AUTO_FREE char *timeout = xasprintf("--timeout=%lldms", (long long)limit_ms);
    return run(helm,
               WORDS("uninstall", JSON_TEXT(release, "name"), timeout, hooks == HELM_RUN_HOOKS ? NULL : "--no-hooks"),
               NULL, NULL);
}
