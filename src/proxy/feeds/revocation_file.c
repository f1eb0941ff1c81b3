#include "proxy/feeds/revocation_file.h"

#include "base/file.h"
#include "base/log.h"
#include "base/metrics.h"
#include "hbone/revocations.h"
#include "net/loop.h"

#include <sys/stat.h>

enum { CHECK_INTERVAL_MS = 500 };
/* Some 400,000 certificates. A ConfigMap holds 1 MiB. */
#define MAX_FILE_SIZE (32 * MIB)

/* Tells one version of the file from another, also behind the symbolic links of a ConfigMap. */
struct stamp {
    int64_t error, device, inode, size, changed_seconds, changed_nanoseconds;
};

struct revocation_file {
    const char *path;
    struct datapath *datapath;
    struct timer *timer;
    struct stamp seen, tried;
    size_t revoked_count;
    bool is_unreadable;
    bool may_mend_unchanged; /* The last failure was not the content's fault. */
};

static struct stamp stamp_of(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return (struct stamp){.error = errno};
    return (struct stamp){
        .device = (int64_t)status.st_dev,
        .inode = (int64_t)status.st_ino,
        .size = status.st_size,
        .changed_seconds = status.st_ctim.tv_sec,
        .changed_nanoseconds = status.st_ctim.tv_nsec,
    };
}

static bool stamp_equal(const struct stamp *a, const struct stamp *b)
{
    return memcmp(a, b, sizeof(*a)) == 0;
}

static struct error *load(struct revocation_file *file)
{
    AUTO_BUFFER struct buffer content = {0};
    struct revocations *revocations;
    file->tried = file->seen;
    if (file->seen.error != ENOENT)
        TRY(file_read(file->path, MAX_FILE_SIZE, &content));
    TRY(error_wrap(revocations_parse(buffer_slice(&content), &revocations), "%s", file->path));
    file->revoked_count = revocations_count(revocations);
    datapath_set_revocations(file->datapath, revocations);
    if (file->seen.error == ENOENT)
        log_warn("certificates", "%s does not exist, so no certificate is revoked", file->path);
    else
        log_info("certificates", "%s revokes %zu certificates", file->path, file->revoked_count);
    return NULL;
}

/* A file is read only once it has stopped changing, or one that is being rewritten would for a moment revoke less. */
static void check(void *context)
{
    struct revocation_file *file = context;
    timer_start(file->timer, CHECK_INTERVAL_MS);
    struct stamp before = file->seen;
    file->seen = stamp_of(file->path);
    bool is_new = !stamp_equal(&file->seen, &file->tried);
    if (!stamp_equal(&file->seen, &before) || (!is_new && !file->may_mend_unchanged))
        return;
    AUTO_ERROR struct error *error = load(file);
    if (error && is_new)
        log_error("certificates", "%s; the earlier revocation lists stay in force", error->text);
    file->is_unreadable = error != NULL;
    file->may_mend_unchanged = error && error->code != EINVAL && error->code != EFBIG;
}

struct error *revocation_file_new(struct event_base *loop, const char *path, struct datapath *datapath,
                                  struct revocation_file **ret)
{
    AUTO_FREE struct revocation_file *file = NEW(struct revocation_file);
    *file = (struct revocation_file){.path = path, .datapath = datapath, .seen = stamp_of(path)};
    AUTO_ERROR struct error *error = load(file);
    if (error)
        return error_new(EINVAL, "CRL_PATH: %s", error->text);
    file->timer = timer_new(loop, check, file);
    timer_start(file->timer, CHECK_INTERVAL_MS);
    *ret = TAKE_PTR(file);
    return NULL;
}

void revocation_file_free(struct revocation_file *file)
{
    if (file)
        timer_free(file->timer);
    free(file);
}

void revocation_file_write_metrics(const struct revocation_file *file, struct buffer *out)
{
    static const struct metric revoked = {"lateen_crl_revoked_certificates", METRIC_GAUGE,
                                          "Certificates on the revocation lists that are in force."};
    static const struct metric unreadable = {"lateen_crl_unreadable", METRIC_GAUGE,
                                             "1 while CRL_PATH cannot be read, and earlier lists are in force."};
    metrics_write_single(out, &revoked, file->revoked_count);
    metrics_write_single(out, &unreadable, file->is_unreadable);
}
