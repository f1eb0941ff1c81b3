#include "agent/pods/census.h"

#include "base/clock.h"
#include "base/file.h"

#include <ctype.h>
#include <limits.h>
#include <sys/stat.h>

enum {
    MAX_FILE_SIZE = 65536,
    SHORTEST_LIFE_MS = 500,
    LIFE_PER_COST = 20, /* Pods that cannot be found ask for ever; this keeps that to a twentieth of a core. */
    STATIC_UID_LEN = 32,
    STATE_FIELD = 3, /* These two are numbered as in proc(5). */
    START_TIME_FIELD = 22,
};

/* A pod's UID is a UUID, in which systemd has "_" for "-". That of a static pod has only digits. */
static bool read_uid(struct slice text, char out[static POD_UID_LEN + 1])
{
    if (text.len != STATIC_UID_LEN && text.len != POD_UID_LEN)
        return false;
    size_t len = text.len, at = 0;
    for (uint8_t byte; slice_take_u8(&text, &byte); at++) {
        bool is_gap = len == POD_UID_LEN && (at == 8 || at == 13 || at == 18 || at == 23);
        if (is_gap ? byte != '-' && byte != '_' : !isxdigit(byte))
            return false;
        out[at] = (char)(is_gap ? '-' : byte);
    }
    out[at] = '\0';
    return true;
}

static struct slice after_last(struct slice text, char delimiter)
{
    for (struct slice before; slice_take_until(&text, delimiter, &before);)
        continue;
    return text;
}

/* "pod<uid>", or "kubepods-burstable-pod<uid>.slice". */
static bool read_pod(struct slice part, char out[static POD_UID_LEN + 1])
{
    if (slice_take_suffix(&part, ".slice"))
        part = after_last(part, '-');
    char uid[POD_UID_LEN + 1];
    if (!slice_take_prefix(&part, "pod") || !read_uid(part, uid))
        return false;
    memcpy(out, uid, sizeof(uid));
    return true;
}

/* "<id>", or "cri-containerd-<id>.scope". */
static void read_container(struct slice part, struct cgroup_owner *owner)
{
    slice_take_suffix(&part, ".scope");
    part = after_last(part, '-');
    if (!text_is_utf8(part) || !slice_copy_text(part, owner->container_id, sizeof(owner->container_id)))
        owner->container_id[0] = '\0';
}

/* Where clusters are nested the path names several pods, and the last is of the innermost. */
static bool read_path(struct slice path, struct cgroup_owner *owner)
{
    bool found = false, follows_pod = false;
    for (struct slice part, slice_name; slice_take_field(&path, '/', &part);) {
        /* Given systemd's names but not its driver, containerd makes "<slice>:cri-containerd:<id>" one directory. */
        bool joined = slice_take_until(&part, ':', &slice_name);
        bool is_pod = read_pod(joined ? slice_name : part, owner->pod_uid);
        if (is_pod && !joined)
            owner->container_id[0] = '\0';
        else if (is_pod || follows_pod)
            read_container(after_last(part, ':'), owner);
        follows_pod = is_pod && !joined;
        found = found || is_pod;
    }
    return found;
}

bool cgroup_owner_parse(struct slice text, struct cgroup_owner *ret)
{
    bool found = false;
    for (struct slice line, skipped; slice_take_field(&text, '\n', &line);) {
        struct cgroup_owner owner = {0};
        bool has_path = slice_take_until(&line, ':', &skipped);
        if (!has_path || !slice_take_until(&line, ':', &skipped) || !read_path(line, &owner))
            continue;
        if (found && !text_equal(owner.pod_uid, ret->pod_uid))
            return false;
        *ret = owner;
        found = true;
    }
    return found;
}

/* A process can end at any moment, so a file that cannot be read is just empty. */
static struct slice read_process_file(const char *directory, const char *name, struct buffer *space)
{
    AUTO_FREE char *path = xasprintf("%s/%s", directory, name);
    buffer_truncate(space, 0);
    error_free(file_read(path, MAX_FILE_SIZE, space));
    return buffer_slice(space);
}

/* The second field is the command's name in brackets, and may hold anything. */
static bool read_start_time(struct slice stat_text, uint64_t *ret)
{
    struct slice rest = slice_trim(after_last(stat_text, ')')), field = {0};
    for (int number = STATE_FIELD; number <= START_TIME_FIELD; number++) {
        if (!slice_take_field(&rest, ' ', &field))
            return false;
    }
    return slice_parse_uint(field, INT64_MAX, ret);
}

static bool read_resident(const char *directory, struct netns_id host, struct resident *ret)
{
    AUTO_FREE char *netns_path = xasprintf("%s/ns/net", directory);
    AUTO_BUFFER struct buffer space = {0};
    struct stat netns;
    if (stat(netns_path, &netns) < 0 || netns_id_equal(host, (struct netns_id){netns.st_dev, netns.st_ino}))
        return false;
    return cgroup_owner_parse(read_process_file(directory, "cgroup", &space), &ret->owner) &&
           read_start_time(read_process_file(directory, "stat", &space), &ret->start_time);
}

static int compare_age(const void *a, const void *b)
{
    const struct resident *one = a, *other = b;
    if (one->start_time != other->start_time)
        return one->start_time < other->start_time ? -1 : 1;
    return (one->pid > other->pid) - (one->pid < other->pid);
}

struct error *census_refresh(struct census *census, const char *host_root, struct netns_id host)
{
    int64_t began = clock_monotonic_ms();
    if (began < census->good_until_ms)
        return NULL;
    AUTO_FREE char *proc = xasprintf("%s/proc", host_root);
    AUTO_TEXT_LIST struct text_list names = {0};
    TRY(file_list_directory(proc, &names));
    census_done(census);
    VECTOR_FOR_EACH (name, &names) {
        AUTO_FREE char *directory = xasprintf("%s/%s", proc, *name);
        struct resident resident = {0};
        if (slice_parse_uint(slice_of_text(*name), INT_MAX, &resident.pid) && read_resident(directory, host, &resident))
            VECTOR_PUSH(&census->residents, resident);
    }
    VECTOR_SORT(&census->residents, compare_age);
    int64_t now = clock_monotonic_ms();
    census->good_until_ms = now + SHORTEST_LIFE_MS + LIFE_PER_COST * (now - began);
    return NULL;
}

void census_done(struct census *census)
{
    VECTOR_DONE(&census->residents);
}
