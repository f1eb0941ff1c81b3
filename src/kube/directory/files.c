#include "kube/directory/files.h"

#include "base/fd.h"
#include "base/file.h"
#include "kube/validate.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>

#define MAX_OBJECT_FILE_SIZE (2 * OBJECT_MAX_SIZE) /* The store adds to the metadata after it has checked the size. */
#define MAX_CHANGES_SIZE (256 * MIB)

static char *object_path(const char *root, struct object_ref ref)
{
    AUTO_FREE char *key = object_ref_key(ref);
    return xasprintf("%s/%s", root, key);
}

static char *changes_path(const char *root, uint64_t revision)
{
    return xasprintf("%s/changes/%" PRIu64, root, revision);
}

static struct error *parse_json_file(const char *path, struct slice text, json_t **ret)
{
    json_error_t problem;
    json_t *value = json_loadb(text.len > 0 ? (const char *)text.data : "", text.len, JSON_DECODE_ANY, &problem);
    if (!value) /* jansson's own text quotes the file, which may be a Secret. */
        return error_new(EBADMSG, "%s:%d: not valid JSON", path, problem.line);
    *ret = value;
    return NULL;
}

static struct error *read_json_file(const char *path, size_t limit, json_t **ret)
{
    AUTO_BUFFER struct buffer text = {0};
    TRY(file_read(path, limit, &text));
    return parse_json_file(path, buffer_slice(&text), ret);
}

/* The lock lets every write go through one temporary file, which is never among the objects. */
static struct error *write_json_file(const char *root, const char *path, const json_t *value, size_t limit)
{
    AUTO_BUFFER struct buffer text = {0};
    json_add_to_buffer(&text, value, JSON_COMPACT);
    buffer_add_byte(&text, '\n');
    if (text.len > limit)
        return error_new(EINVAL, "cannot write more than %zu MiB to the store at once", limit / MIB);
    AUTO_FREE char *incoming = xasprintf("%s/incoming", root);
    AUTO_CLOSE int fd = open(incoming, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_from_errno(errno, "create %s", incoming);
    TRY(file_write_fd(fd, incoming, buffer_slice(&text)));
    if (rename(incoming, path) == 0)
        return NULL;
    AUTO_FREE char *parent = slice_dup(slice_of(path, strrchr(path, '/') - path));
    TRY(file_make_directories(parent, 0700));
    return rename(incoming, path) == 0 ? NULL : error_from_errno(errno, "replace %s", path);
}

struct error *files_read_revision(const char *root, uint64_t *ret)
{
    AUTO_FREE char *path = xasprintf("%s/revision", root);
    AUTO_JSON json_t *number = NULL;
    AUTO_ERROR struct error *error = read_json_file(path, KIB, &number);
    if (error && error->code != ENOENT)
        return TAKE_PTR(error);
    if (number && json_integer_value(number) <= 0)
        return error_new(EBADMSG, "%s does not hold a revision", path);
    *ret = json_integer_value(number);
    return NULL;
}

struct error *files_read_object_text(const char *root, struct object_ref ref, struct buffer *out)
{
    if (object_ref_is_valid(ref)) {
        AUTO_FREE char *path = object_path(root, ref);
        AUTO_ERROR struct error *error = file_read(path, MAX_OBJECT_FILE_SIZE, out);
        if (!error || error->code != ENOENT)
            return TAKE_PTR(error);
    }
    return error_new(ENOENT, "%s does not exist", object_ref_to_text(ref).text);
}

struct error *files_parse_object(const char *root, struct object_ref ref, struct slice text, json_t **ret)
{
    AUTO_FREE char *path = object_path(root, ref);
    AUTO_JSON json_t *object = NULL;
    TRY(parse_json_file(path, text, &object));
    AUTO_FREE char *own_path = object_path(root, object_ref_of(ref.kind, object));
    if (!text_equal(path, own_path) || !text_equal(JSON_TEXT(object, "kind"), kind_info(ref.kind)->name))
        return error_new(EBADMSG, "%s does not hold %s", path, object_ref_to_text(ref).text);
    *ret = TAKE_PTR(object);
    return NULL;
}

struct error *files_read_object(const char *root, struct object_ref ref, json_t **ret)
{
    AUTO_BUFFER struct buffer text = {0};
    TRY(files_read_object_text(root, ref, &text));
    return files_parse_object(root, ref, buffer_slice(&text), ret);
}

/* A folder comes into being with its first object. */
static struct error *list_folder(const char *root, enum kind kind, const char *namespace, struct text_list *out)
{
    AUTO_FREE char *path = xasprintf("%s/%s/%s", root, kind_info(kind)->plural, namespace);
    AUTO_ERROR struct error *error = file_list_directory(path, out);
    return error && error->code != ENOENT && error->code != ENOTDIR ? TAKE_PTR(error) : NULL;
}

struct error *files_list(const char *root, enum kind kind, const char *namespace, struct text_list *out)
{
    AUTO_TEXT_LIST struct text_list namespaces = {0};
    if (!kind_info(kind)->namespaced)
        text_list_add(&namespaces, SLICE_LITERAL(""));
    else if (!namespace)
        TRY(list_folder(root, kind, "", &namespaces));
    else if (object_ref_is_valid((struct object_ref){KIND_NAMESPACE, NULL, namespace}))
        text_list_add(&namespaces, slice_of_text(namespace));
    VECTOR_FOR_EACH (folder, &namespaces) {
        AUTO_TEXT_LIST struct text_list names = {0};
        TRY(list_folder(root, kind, *folder, &names));
        VECTOR_FOR_EACH (name, &names) {
            if (object_ref_is_valid((struct object_ref){kind, *folder, *name}))
                VECTOR_PUSH(out, xasprintf("%s/%s", *folder, *name));
        }
    }
    return NULL;
}

struct object_ref files_entry_to_ref(enum kind kind, char *entry)
{
    const char *namespace = strsep(&entry, "/");
    return (struct object_ref){kind, namespace, entry};
}

json_t *change_new(json_t *object, bool deleted)
{
    return must_allocate(json_pack("{s:O, s:b}", "object", object, "deleted", deleted));
}

bool change_parse(const json_t *json, struct change *ret)
{
    json_t *object = JSON_AT(json, "object");
    enum kind kind;
    if (!kind_parse(JSON_TEXT(object, "kind"), &kind))
        return false;
    *ret = (struct change){object_ref_of(kind, object), json_is_true(JSON_AT(json, "deleted")) ? NULL : object};
    return object_ref_is_valid(ret->ref);
}

struct error *files_read_changes(const char *root, uint64_t revision, json_t **ret)
{
    AUTO_FREE char *path = changes_path(root, revision);
    AUTO_JSON json_t *changes = NULL;
    TRY(read_json_file(path, MAX_CHANGES_SIZE, &changes));
    size_t valid = 0;
    for (struct change change; change_parse(json_array_get(changes, valid), &change);)
        valid++;
    if (valid == 0 || valid < json_array_size(changes))
        return error_new(EBADMSG, "%s is not a list of changes", path);
    *ret = TAKE_PTR(changes);
    return NULL;
}

static struct error *put_in_place(const char *root, uint64_t revision, const json_t *changes)
{
    struct change change;
    for (size_t i = 0; change_parse(json_array_get(changes, i), &change); i++) {
        AUTO_FREE char *path = object_path(root, change.ref);
        if (change.object)
            TRY(write_json_file(root, path, change.object, MAX_OBJECT_FILE_SIZE));
        else if (unlink(path) < 0 && errno != ENOENT)
            return error_from_errno(errno, "remove %s", path);
    }
    if (revision > FILES_KEPT_REVISIONS) {
        AUTO_FREE char *expired = changes_path(root, revision - FILES_KEPT_REVISIONS);
        unlink(expired);
    }
    AUTO_FREE char *path = xasprintf("%s/revision", root);
    AUTO_JSON json_t *number = json_integer((json_int_t)revision);
    return write_json_file(root, path, number, KIB);
}

struct error *files_commit(const char *root, uint64_t revision, const json_t *changes)
{
    AUTO_FREE char *path = changes_path(root, revision);
    TRY(write_json_file(root, path, changes, MAX_CHANGES_SIZE));
    return put_in_place(root, revision, changes);
}

static struct error *finish_interrupted_commit(const char *root)
{
    uint64_t revision = 0;
    TRY(files_read_revision(root, &revision));
    AUTO_JSON json_t *changes = NULL;
    AUTO_ERROR struct error *error = files_read_changes(root, revision + 1, &changes);
    if (error)
        return error->code == ENOENT ? NULL : TAKE_PTR(error);
    return put_in_place(root, revision + 1, changes);
}

struct error *files_try_lock(const char *root, int *ret_lock)
{
    AUTO_FREE char *path = xasprintf("%s/lock", root);
    AUTO_FILES_LOCK int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    /* To callers, ENOENT would mean a missing object. */
    if (lock < 0 && errno == ENOENT)
        return error_new(EIO, "the store %s has been removed", root);
    if (lock < 0 || flock(lock, LOCK_EX | LOCK_NB) < 0)
        return error_from_errno(errno, "lock %s", path);
    TRY(finish_interrupted_commit(root));
    *ret_lock = take_fd(&lock);
    return NULL;
}

void files_unlock(int *lock)
{
    if (*lock >= 0)
        flock(*lock, LOCK_UN); /* Closing is not enough if a child was forked meanwhile. */
    close_fd(lock);
}
