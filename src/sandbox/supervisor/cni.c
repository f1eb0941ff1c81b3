#include "sandbox/supervisor/cni.h"

#include "base/fd.h"
#include "base/file.h"
#include "sandbox/mounts.h"
#include "sandbox/plan/layout.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/mount.h>

#define MAX_OUTPUT (64 * KIB)

char *cni_plugin_beside(const char *lateen)
{
    return xasprintf("%.*s/lateen-cni", (int)(strrchr(lateen, '/') - lateen), lateen);
}

static char *netns_file(const struct cni_attachment *attachment)
{
    return xasprintf("%s/run/netns/%s", attachment->host->node->host->directory, attachment->container_id);
}

void cni_attachment_free(struct cni_attachment *attachment)
{
    if (!attachment)
        return;
    process_abandon(&attachment->process);
    AUTO_FREE char *path = netns_file(attachment);
    umount2(path, MNT_DETACH);
    unlink(path);
    close_fd(&attachment->output_fd);
    free(attachment->arguments);
    free(attachment->container_id);
    free(attachment);
}
DEFINE_AUTO(struct cni_attachment *, cni_attachment_free)

struct error *cni_attachment_new(const struct host *host, const json_t *pod, uint64_t serial,
                                 struct cni_attachment **ret)
{
    AUTO(cni_attachment_free) struct cni_attachment *attachment = NEW(struct cni_attachment);
    *attachment = (struct cni_attachment){
        .host = host,
        .arguments = xasprintf("IgnoreUnknown=1;K8S_POD_NAMESPACE=%s;K8S_POD_NAME=%s;K8S_POD_UID=%s",
                               object_namespace(pod), object_name(pod), object_uid(pod)),
        .container_id = xasprintf("cni-%" PRIu64, serial),
        .output_fd = -1,
    };
    AUTO_FREE char *path = netns_file(attachment), *source = xasprintf("/proc/self/fd/%d", host->netns_fd);
    TRY(file_replace(path, (struct slice){0}, 0444, FILE_VOLATILE));
    TRY(mounts_bind(source, path));
    *ret = TAKE_PTR(attachment);
    return NULL;
}

static struct error *write_config(const struct cluster *cluster, const struct host *host, int fd)
{
    json_t *ips = json_array();
    for (size_t i = 0; i < layout_family_count(cluster->options.dual_stack); i++) {
        struct ip_addr ip = host_ip(host, layout_family(i));
        struct ip_range address = {ip, ip.len * 8};
        json_array_append_new(ips, json_pack("{ss}", "address", ip_range_to_text(&address).text));
    }
    AUTO_JSON json_t *config = json_pack("{ss ss ss s{ss so}}", "cniVersion", "1.0.0", "name", "sandbox", "type",
                                         "lateen-cni", "prevResult", "cniVersion", "1.0.0", "ips", ips);
    if (json_dumpfd(config, fd, JSON_COMPACT) < 0 || lseek(fd, 0, SEEK_SET) < 0)
        return error_from_errno(errno, "write a network configuration");
    return NULL;
}

static struct error *enter_node(const void *context)
{
    const struct host *node = context;
    AUTO_FREE char *run = xasprintf("%s/run", node->directory);
    TRY(host_join(node));
    TRY(mounts_isolate());
    return mounts_bind(run, "/var/run");
}

struct error *cni_call(struct cluster *cluster, struct cni_attachment *attachment, const char *plugin,
                       const char *command)
{
    AUTO_CLOSE int input = memfd_create("cni-input", MFD_CLOEXEC), output = memfd_create("cni-output", MFD_CLOEXEC);
    if (input < 0 || output < 0)
        return error_from_errno(errno, "prepare to run %s", plugin);
    TRY(write_config(cluster, attachment->host, input));
    AUTO_FREE char *plugin_directory = slice_dup(slice_of(plugin, (size_t)(strrchr(plugin, '/') - plugin) + 1));
    AUTO_TEXT_LIST struct text_list variables = {0};
    VECTOR_PUSH(&variables, xasprintf("CNI_COMMAND=%s", command));
    VECTOR_PUSH(&variables, xasprintf("CNI_CONTAINERID=%s", attachment->container_id));
    VECTOR_PUSH(&variables, xasprintf("CNI_NETNS=/var/run/netns/%s", attachment->container_id));
    VECTOR_PUSH(&variables, xstrdup("CNI_IFNAME=eth0"));
    VECTOR_PUSH(&variables, xasprintf("CNI_ARGS=%s", attachment->arguments));
    VECTOR_PUSH(&variables, xasprintf("CNI_PATH=%s", plugin_directory));
    const struct program program = {
        .argv = (const char *const[]){plugin, NULL},
        .variables = &variables,
        .input_fd = input,
        .output_fd = output,
        .error_fd = STDERR_FILENO,
        .prepare = enter_node,
        .context = attachment->host->node->host,
    };
    TRY(process_start(&cluster->processes, &program, &attachment->process));
    attachment->output_fd = take_fd(&output);
    return NULL;
}

struct error *cni_outcome(struct cni_attachment *attachment)
{
    AUTO_CLOSE int fd = take_fd(&attachment->output_fd);
    if (attachment->process.status == 0)
        return NULL;
    AUTO_BUFFER struct buffer output = {0};
    AUTO_JSON json_t *failure = NULL;
    lseek(fd, 0, SEEK_SET);
    error_free(file_read_fd(fd, "the plugin's output", MAX_OUTPUT, &output));
    error_free(json_parse(buffer_slice(&output), &failure));
    AUTO_FREE char *end = process_describe_end(&attachment->process);
    return error_new(EIO, "lateen-cni: %s", text_or(JSON_TEXT(failure, "msg"), end));
}
