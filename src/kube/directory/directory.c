#include "kube/directory.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "kube/directory/token.h"
#include "kube/patch.h"

#include <unistd.h>

#define LOCK_PATIENCE_MS SECONDS(30)
enum { LOCK_RETRY_US = 1000 };

struct directory {
    char *root;
    struct batch *batch; /* NULL unless one is open. */
};

struct error *directory_open(const char *path, enum directory_opening opening, struct directory **ret)
{
    if (opening == DIRECTORY_CREATE)
        TRY(file_make_directories(path, 0700));
    else if (access(path, R_OK | X_OK) < 0)
        return error_from_errno(errno, "open the store %s", path);
    *ret = NEW(struct directory);
    (*ret)->root = xstrdup(path);
    return NULL;
}

void directory_free(struct directory *directory)
{
    if (!directory)
        return;
    directory_abandon(directory);
    free(directory->root);
    free(directory);
}

struct error *directory_begin(struct directory *directory)
{
    if (directory->batch)
        return error_new(EDEADLK, "a batch is already open on %s", directory->root);
    for (int64_t deadline = clock_monotonic_ms() + LOCK_PATIENCE_MS; clock_monotonic_ms() < deadline;) {
        AUTO_ERROR struct error *error = batch_try_begin(directory->root, &directory->batch);
        if (!error || error->code != EAGAIN)
            return TAKE_PTR(error);
        usleep(LOCK_RETRY_US);
    }
    return error_new(ETIMEDOUT, "another process keeps the store %s locked", directory->root);
}

struct error *directory_commit(struct directory *directory, uint64_t *ret_revision)
{
    AUTO(batch_free) struct batch *batch = TAKE_PTR(directory->batch);
    return batch ? batch_commit(batch, ret_revision) : error_new(EBADF, "no batch is open on %s", directory->root);
}

void directory_abandon(struct directory *directory)
{
    batch_free(TAKE_PTR(directory->batch));
}

/* Opens a batch for one call, unless the caller has one open. */
static struct error *enter(struct directory *directory, bool *ret_own_batch)
{
    *ret_own_batch = !directory->batch;
    return *ret_own_batch ? directory_begin(directory) : NULL;
}

static struct error *leave(struct directory *directory, bool own_batch, struct error *outcome)
{
    if (own_batch && outcome)
        directory_abandon(directory);
    return own_batch && !outcome ? directory_commit(directory, NULL) : outcome;
}

struct error *directory_revision(struct directory *directory, uint64_t *ret)
{
    return files_read_revision(directory->root, ret);
}

struct error *directory_get(struct directory *directory, struct object_ref ref, json_t **ret)
{
    return directory->batch ? batch_get(directory->batch, ref, ret) : files_read_object(directory->root, ref, ret);
}

static struct error *collect(const struct batch *batch, enum kind kind, const char *namespace, json_t *objects)
{
    AUTO_TEXT_LIST struct text_list entries = {0};
    TRY(batch_list(batch, kind, namespace, &entries));
    VECTOR_FOR_EACH (entry, &entries) {
        json_t *object = NULL;
        struct error *error = batch_get(batch, files_entry_to_ref(kind, *entry), &object);
        if (error && error->code != EBADMSG)
            return error;
        if (!log_failure(LOG_LEVEL_WARN, "store", error))
            json_array_append_new(objects, object);
    }
    return NULL;
}

struct error *directory_list(struct directory *directory, enum kind kind, const char *namespace,
                             directory_visit_fn *visit, void *context)
{
    AUTO_JSON json_t *objects = json_array();
    bool own_batch;
    TRY(enter(directory, &own_batch));
    TRY(leave(directory, own_batch, collect(directory->batch, kind, namespace, objects)));
    for (size_t i = 0; i < json_array_size(objects); i++)
        TRY(visit(context, kind, json_array_get(objects, i)));
    return NULL;
}

struct error *directory_put(struct directory *directory, enum kind kind, json_t *object)
{
    bool own_batch;
    TRY(enter(directory, &own_batch));
    return leave(directory, own_batch, batch_put(directory->batch, kind, object));
}

static struct error *apply(struct batch *batch, enum kind kind, const json_t *wanted)
{
    AUTO_JSON json_t *current = NULL;
    TRY(batch_find(batch, object_ref_of(kind, wanted), &current));
    AUTO_JSON json_t *object = patch_apply(current, wanted);
    return batch_put(batch, kind, object);
}

struct error *directory_apply(struct directory *directory, enum kind kind, const json_t *object)
{
    bool own_batch;
    TRY(enter(directory, &own_batch));
    return leave(directory, own_batch, apply(directory->batch, kind, object));
}

static struct error *patch(struct batch *batch, struct object_ref ref, const json_t *merge)
{
    AUTO_JSON json_t *current = NULL;
    TRY(batch_get(batch, ref, &current));
    AUTO_JSON json_t *object = patch_merge(current, merge);
    return batch_replace(batch, ref, object);
}

struct error *directory_patch(struct directory *directory, struct object_ref ref, const json_t *merge)
{
    bool own_batch;
    TRY(enter(directory, &own_batch));
    return leave(directory, own_batch, patch(directory->batch, ref, merge));
}

struct error *directory_delete(struct directory *directory, struct object_ref ref)
{
    bool own_batch;
    TRY(enter(directory, &own_batch));
    return leave(directory, own_batch, batch_delete(directory->batch, ref));
}

struct error *directory_issue_token(struct directory *directory, const char *namespace, const char *pod_name,
                                    const char *audience, int64_t lifetime_ms, char **ret_token)
{
    struct object_ref pod = {KIND_POD, namespace, pod_name};
    bool own_batch;
    TRY(enter(directory, &own_batch));
    return leave(directory, own_batch,
                 token_issue(directory->root, directory->batch, pod, audience, lifetime_ms, ret_token));
}
