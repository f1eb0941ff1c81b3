#include "agent/pods/network.h"

#include "base/fd.h"
#include "base/file.h"
#include "base/plugin_protocol.h"
#include "base/text.h"

#include <ctype.h>
#include <inttypes.h>

/* A file holds what one request did, and a little more. */
#define MAX_FILE_SIZE (2 * (size_t)PLUGIN_MAX_MESSAGE)

void pod_network_free(struct pod_network *network)
{
    if (!network)
        return;
    free(network->container_id);
    free(network->path);
    VECTOR_DONE(&network->ips);
    free(network);
}

static struct error *read_fields(const json_t *fields, struct pod_network **ret)
{
    AUTO_POD_NETWORK struct pod_network *network = NEW(struct pod_network);
    network->container_id = xstrdup(JSON_TEXT(fields, "container"));
    network->path = xstrdup(JSON_TEXT(fields, "netns"));
    if (network->path[0] != '/')
        return error_new(EINVAL, "the path of the network namespace, \"%s\", is not absolute", network->path);
    JSON_FOR_EACH (text, JSON_AT(fields, "ips")) {
        struct ip_addr ip;
        if (!ip_addr_parse(slice_of_text(json_text(text)), &ip))
            return error_new(EINVAL, "ips[%zu] is not an IP address", text_index);
        VECTOR_PUSH(&network->ips, ip);
    }
    *ret = TAKE_PTR(network);
    return NULL;
}

static struct error *open_path(const struct network_finder *finder, const char *path, int *ret_fd,
                               struct netns_id *ret_id)
{
    AUTO_FREE char *full_path = xasprintf("%s%s", finder->host_root, path);
    AUTO_CLOSE int fd = -1;
    TRY(netns_open(full_path, &fd, ret_id));
    if (netns_id_equal(*ret_id, finder->host))
        return error_new(EINVAL, "%s is the node's own network namespace", path);
    *ret_fd = take_fd(&fd);
    return NULL;
}

struct error *pod_network_from_request(const struct network_finder *finder, const json_t *request,
                                       struct pod_network **ret)
{
    AUTO_POD_NETWORK struct pod_network *network = NULL;
    AUTO_CLOSE int fd = -1;
    TRY(read_fields(request, &network));
    TRY(open_path(finder, network->path, &fd, &network->id));
    *ret = TAKE_PTR(network);
    return NULL;
}

struct error *netns_check_addresses(int netns_fd, const struct ip_list *ips)
{
    if (ips->len == 0)
        return NULL;
    AUTO_NETLINK struct netlink *netlink = NULL;
    AUTO_VECTOR struct ip_list present = {0};
    TRY(netlink_open(netns_fd, &netlink));
    TRY(netlink_list_addresses(netlink, &present));
    VECTOR_FOR_EACH (wanted, ips) {
        VECTOR_FOR_EACH (ip, &present) {
            if (ip_addr_equal(ip, wanted))
                return NULL;
        }
    }
    return error_new(ESTALE, "it has none of the pod's addresses");
}

static struct pod_network *network_of(const struct network_finder *finder, const struct resident *resident,
                                      const struct ip_list *ips)
{
    AUTO_POD_NETWORK struct pod_network *network = NEW(struct pod_network);
    AUTO_CLOSE int fd = -1;
    network->path = xasprintf("/proc/%" PRIu64 "/ns/net", resident->pid);
    AUTO_ERROR struct error *error = open_path(finder, network->path, &fd, &network->id);
    if (!error)
        error = netns_check_addresses(fd, ips);
    if (error)
        return NULL;
    /* The oldest container is the pod's sandbox, by whose ID the plugin will report the network's end. */
    network->container_id = xstrdup(resident->owner.container_id);
    VECTOR_FOR_EACH (ip, ips)
        VECTOR_PUSH(&network->ips, *ip);
    return TAKE_PTR(network);
}

struct error *pod_network_search(struct network_finder *finder, const char *uid, const struct ip_list *ips,
                                 struct pod_network **ret)
{
    if (ips->len == 0)
        return error_new(ENOENT, "it has no address yet");
    TRY(census_refresh(&finder->census, finder->host_root, finder->host));
    VECTOR_FOR_EACH (resident, &finder->census.residents) {
        struct pod_network *network =
            text_equal(resident->owner.pod_uid, uid) ? network_of(finder, resident, ips) : NULL;
        if (network) {
            *ret = network;
            return NULL;
        }
    }
    return error_new(ENOENT, "%s/proc shows no process of it that has its address, %s", finder->host_root,
                     ip_addr_to_text(&ips->items[0]).text);
}

struct error *pod_network_open(const struct network_finder *finder, const struct pod_network *network, int *ret_fd)
{
    AUTO_CLOSE int fd = -1;
    struct netns_id id = {0};
    TRY(open_path(finder, network->path, &fd, &id));
    if (!netns_id_equal(id, network->id))
        return error_new(ESTALE, "%s is no longer the pod's network namespace", network->path);
    /* The kernel reuses both process IDs, which can be part of the path, and the numbers of namespaces. */
    TRY(error_wrap(netns_check_addresses(fd, &network->ips), "%s", network->path));
    *ret_fd = take_fd(&fd);
    return NULL;
}

/* The UID must be fit to be part of a path. */
static struct error *name_file(const struct network_finder *finder, const char *uid, char **ret_path)
{
    for (const char *at = uid; *at; at++) {
        if (!isalnum((unsigned char)*at) && *at != '-')
            return error_new(EINVAL, "\"%s\" is not a UID", uid);
    }
    *ret_path = xasprintf("%s/%s.json", finder->directory, uid);
    return NULL;
}

struct error *pod_network_save(const struct network_finder *finder, const char *uid, const struct pod_network *network)
{
    AUTO_FREE char *file = NULL;
    TRY(name_file(finder, uid, &file));
    json_t *ips = json_array();
    VECTOR_FOR_EACH (ip, &network->ips)
        json_array_append_new(ips, json_string(ip_addr_to_text(ip).text));
    AUTO_JSON json_t *fields =
        must_allocate(json_pack("{s:s, s:s, s:I, s:I, s:o, s:b}", "container", network->container_id, "netns",
                                network->path, "device", (json_int_t)network->id.device, "inode",
                                (json_int_t)network->id.inode, "ips", ips, "captured", network->captured));
    AUTO_BUFFER struct buffer text = {0};
    json_add_to_buffer(&text, fields, 0);
    TRY(file_make_directories(finder->directory, 0700));
    /* No namespace survives a loss of power either. */
    return file_replace(file, buffer_slice(&text), 0600, FILE_VOLATILE);
}

struct error *pod_network_load(const struct network_finder *finder, const char *uid, struct pod_network **ret)
{
    AUTO_FREE char *file = NULL;
    AUTO_BUFFER struct buffer text = {0};
    AUTO_JSON json_t *fields = NULL;
    TRY(name_file(finder, uid, &file));
    TRY(file_read(file, MAX_FILE_SIZE, &text));
    TRY(error_wrap(json_parse(buffer_slice(&text), &fields), "%s", file));
    TRY(error_wrap(read_fields(fields, ret), "%s", file));
    (*ret)->id.device = (uint64_t)json_integer_value(JSON_AT(fields, "device"));
    (*ret)->id.inode = (uint64_t)json_integer_value(JSON_AT(fields, "inode"));
    (*ret)->captured = json_is_true(JSON_AT(fields, "captured"));
    return NULL;
}

void pod_network_forget(const struct network_finder *finder, const char *uid)
{
    AUTO_FREE char *file = NULL;
    error_free(name_file(finder, uid, &file));
    if (file)
        unlink(file);
}

void pod_network_forget_others(const struct network_finder *finder, const struct map *wanted)
{
    AUTO_TEXT_LIST struct text_list names = {0};
    error_free(file_list_directory(finder->directory, &names));
    VECTOR_FOR_EACH (name, &names) {
        AUTO_FREE char *file = xasprintf("%s/%s", finder->directory, *name);
        struct slice uid = slice_of_text(*name);
        if (slice_take_suffix(&uid, ".json") && !map_get(wanted, uid))
            unlink(file);
    }
}
