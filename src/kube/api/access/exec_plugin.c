#include "kube/api/access/exec_plugin.h"

#include "base/base64.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "net/loop.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

enum {
    MAX_OUTPUT_BYTES = MIB,
    MAX_ROOTS_BYTES = 64 * KIB, /* In base64 they must fit a variable, which Linux limits to 128 KiB. */
    /* The end of the output does not tell that a plugin has ended: a browser that it opened may inherit the pipe. */
    POLL_MS = 10,
    TIME_LIMIT_MS = MINUTES(1),
    TIME_LIMIT_FOR_PEOPLE_MS = MINUTES(10),
};

struct exec_plugin {
    const struct exec_config *config;
    pid_t pid; /* Zero once it has been waited for. */
    int output_fd;
    struct buffer output;
    struct timer *poll;
    int64_t started_ms, time_limit_ms;
    exec_plugin_fn *done;
    void *context;
};

void exec_plugin_cancel(struct exec_plugin *plugin)
{
    if (!plugin)
        return;
    if (plugin->pid > 0) {
        kill(plugin->pid, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(plugin->pid, NULL, 0));
    }
    close_fd(&plugin->output_fd);
    buffer_wipe(&plugin->output);
    timer_free(plugin->poll);
    free(plugin);
}

static struct error *read_output(struct exec_plugin *plugin)
{
    for (ssize_t got; (got = read(plugin->output_fd, buffer_reserve(&plugin->output, 16 * KIB), 16 * KIB)) > 0;) {
        buffer_commit(&plugin->output, (size_t)got);
        if (plugin->output.len > MAX_OUTPUT_BYTES)
            return error_new(EMSGSIZE, "printed more than %d bytes", MAX_OUTPUT_BYTES);
    }
    return NULL;
}

/* The parser's own message would quote the output. */
static struct error *parse_output(const struct exec_plugin *plugin, json_t **ret)
{
    AUTO_JSON json_t *credential = NULL;
    error_free(json_parse(buffer_slice(&plugin->output), &credential));
    if (!text_equal(JSON_TEXT(credential, "kind"), "ExecCredential"))
        return error_new(EPROTO, "did not print an ExecCredential in JSON");
    if (!text_equal(JSON_TEXT(credential, "apiVersion"), plugin->config->api_version))
        return error_new(EPROTO, "did not answer in %s, as the kubeconfig asks", plugin->config->api_version);
    json_t *status = JSON_AT(credential, "status");
    bool has_certificate = *JSON_TEXT(status, "clientCertificateData"), has_key = *JSON_TEXT(status, "clientKeyData");
    if (has_certificate != has_key || (!has_key && !*JSON_TEXT(status, "token")))
        return error_new(EPROTO, "gave neither a token nor a certificate with its key");
    *ret = json_incref(status);
    return NULL;
}

/* Gives neither an error nor a status while the plugin runs. */
static struct error *check(struct exec_plugin *plugin, json_t **ret_status)
{
    int how = 0;
    pid_t ended = waitpid(plugin->pid, &how, WNOHANG);
    if (ended != 0)
        plugin->pid = 0;
    if (ended < 0)
        return error_from_errno(errno, "wait for it");
    TRY(read_output(plugin));
    if (ended == 0 && clock_monotonic_ms() - plugin->started_ms > plugin->time_limit_ms)
        return error_new(ETIMEDOUT, "did not finish within %d s", (int)(plugin->time_limit_ms / 1000));
    if (ended == 0)
        return NULL;
    if (WIFSIGNALED(how))
        return error_new(EIO, "was ended by signal %d", WTERMSIG(how));
    if (WEXITSTATUS(how) != 0)
        return error_new(EIO, "exited with %d", WEXITSTATUS(how));
    return parse_output(plugin, ret_status);
}

static struct error *name_plugin(struct error *error, const struct exec_config *config)
{
    return error_wrap(error, "the credential plugin %s", config->arguments.items[0]);
}

static void on_poll(void *argument)
{
    struct exec_plugin *plugin = argument;
    AUTO_JSON json_t *status = NULL;
    AUTO_ERROR struct error *error = name_plugin(check(plugin, &status), plugin->config);
    if (!error && !status) {
        timer_start(plugin->poll, POLL_MS);
        return;
    }
    exec_plugin_fn *done = plugin->done;
    void *context = plugin->context;
    exec_plugin_cancel(plugin);
    done(context, error, status);
}

static struct error *describe_request(const struct api_access *access, bool interactive, struct buffer *out)
{
    json_t *cluster = json_deep_copy(access->exec.cluster);
    AUTO_JSON json_t *request = json_pack("{s:s, s:s, s:{s:b, s:o*}}", "apiVersion", access->exec.api_version, "kind",
                                          "ExecCredential", "spec", "interactive", interactive, "cluster", cluster);
    if (cluster && access->roots.file) {
        AUTO_BUFFER struct buffer pem = {0}, encoded = {0};
        TRY(file_read(access->roots.file, MAX_ROOTS_BYTES, &pem));
        base64_encode(&encoded, buffer_slice(&pem));
        json_object_set_new(cluster, "certificate-authority-data", json_string(buffer_text(&encoded)));
    }
    buffer_add_text(out, "KUBERNETES_EXEC_INFO=");
    json_add_to_buffer(out, request, JSON_COMPACT);
    return NULL;
}

struct words VECTOR_BODY(char *);

/* Programs differ on which of two settings of a variable counts, so they get only the first. */
static void add_variable(struct words *variables, char *variable)
{
    size_t name_len = strcspn(variable, "=") + 1;
    VECTOR_FOR_EACH (present, variables) {
        if (strncmp(*present, variable, name_len) == 0)
            return;
    }
    VECTOR_PUSH(variables, variable);
}

/* Returns an errno value. */
static int spawn(const struct exec_config *config, char *request, bool interactive, int output_fd, pid_t *ret_pid)
{
    AUTO_VECTOR struct words arguments = {0}, variables = {0};
    VECTOR_FOR_EACH (argument, &config->arguments)
        VECTOR_PUSH(&arguments, *argument);
    VECTOR_PUSH(&arguments, NULL);
    add_variable(&variables, request);
    for (size_t i = config->variables.len; i-- > 0;)
        add_variable(&variables, config->variables.items[i]);
    for (char **inherited = environ; inherited && *inherited; inherited++)
        add_variable(&variables, *inherited);
    VECTOR_PUSH(&variables, NULL);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
    if (!interactive)
        posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    sigset_t ignored_here;
    sigemptyset(&ignored_here);
    sigaddset(&ignored_here, SIGPIPE);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &ignored_here);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
    int code = posix_spawnp(ret_pid, arguments.items[0], &actions, &attributes, arguments.items, variables.items);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return code;
}

static struct error *not_installed(const struct exec_config *config)
{
    AUTO_TEXT_LIST struct text_list lines = {0};
    text_list_add_fields(&lines, slice_of_text(config->install_hint), '\n');
    AUTO_BUFFER struct buffer hint = {0};
    VECTOR_FOR_EACH (line, &lines)
        buffer_printf(&hint, "%s %s", hint.len ? "" : ".", *line);
    return error_new(ENOENT, "is not installed%s", buffer_text(&hint));
}

static struct error *launch(const struct api_access *access, bool may_prompt, pid_t *ret_pid, int *ret_output_fd)
{
    const struct exec_config *config = &access->exec;
    bool interactive = may_prompt && config->terminal != EXEC_TERMINAL_NEVER && isatty(STDIN_FILENO);
    if (config->terminal == EXEC_TERMINAL_ALWAYS && !interactive)
        return error_new(ENOTTY, "needs a terminal, because its interactiveMode is Always");
    AUTO_BUFFER struct buffer request = {0};
    TRY(describe_request(access, interactive, &request));
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_from_errno(errno, "make a pipe");
    AUTO_CLOSE int reader = ends[0], writer = ends[1];
    fcntl(reader, F_SETFL, O_NONBLOCK);
    int code = spawn(config, (char *)request.data, interactive, writer, ret_pid);
    if (code == ENOENT)
        return not_installed(config);
    if (code != 0)
        return error_from_errno(code, "cannot be run");
    *ret_output_fd = take_fd(&reader);
    return NULL;
}

struct error *exec_plugin_start(struct event_base *loop, const struct api_access *access, bool may_prompt,
                                exec_plugin_fn *done, void *context, struct exec_plugin **ret)
{
    pid_t pid = 0;
    int output_fd = -1;
    TRY(name_plugin(launch(access, may_prompt, &pid, &output_fd), &access->exec));
    struct exec_plugin *plugin = NEW(struct exec_plugin);
    *plugin = (struct exec_plugin){
        .config = &access->exec,
        .pid = pid,
        .output_fd = output_fd,
        .poll = timer_new(loop, on_poll, plugin),
        .started_ms = clock_monotonic_ms(),
        .time_limit_ms = may_prompt ? TIME_LIMIT_FOR_PEOPLE_MS : TIME_LIMIT_MS,
        .done = done,
        .context = context,
    };
    timer_start(plugin->poll, POLL_MS);
    *ret = plugin;
    return NULL;
}
