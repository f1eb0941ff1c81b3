#include "base/file.h"

#include "base/fd.h"

#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>

struct error *file_read_fd(int fd, const char *name, size_t limit, struct buffer *out)
{
    for (size_t total = 0;;) {
        size_t step = max_size(4 * KIB, min_size(total, MIB));
        ssize_t got = read(fd, buffer_reserve(out, step), step);
        if (got < 0 && errno == EINTR)
            continue;
        buffer_commit(out, got < 0 ? 0 : (size_t)got);
        if (got < 0)
            return error_from_errno(errno, "read %s", name);
        if (got == 0)
            return NULL;
        total += (size_t)got;
        if (total > limit)
            return error_new(EFBIG, "%s is larger than the limit of %zu bytes", name, limit);
    }
}

struct error *file_read(const char *path, size_t limit, struct buffer *out)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_from_errno(errno, "open %s", path);
    return file_read_fd(fd, path, limit, out);
}

struct error *file_write_fd(int fd, const char *name, struct slice content)
{
    while (content.len > 0) {
        ssize_t written = write(fd, content.data, content.len);
        if (written >= 0)
            slice_skip(&content, (size_t)written);
        else if (errno != EINTR)
            return error_from_errno(errno, "write %s", name);
    }
    return NULL;
}

struct error *file_write_existing(const char *path, struct slice content)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return error_from_errno(errno, "open %s", path);
    return file_write_fd(fd, path, content);
}

static struct error *fill(int fd, const char *path, struct slice content, mode_t mode, enum file_durability durability)
{
    TRY(file_write_fd(fd, path, content));
    if (fchmod(fd, mode) < 0)
        return error_from_errno(errno, "set the mode of %s", path);
    if (durability == FILE_SURVIVES_POWER_LOSS && fsync(fd) < 0)
        return error_from_errno(errno, "flush %s", path);
    return NULL;
}

/* A rename lasts only once its directory is written. Not every file system can be asked to. */
static void flush_directory_of(const char *path)
{
    AUTO_FREE char *copy = xstrdup(path);
    AUTO_CLOSE int fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0)
        fsync(fd);
}

struct error *file_replace(const char *path, struct slice content, mode_t mode, enum file_durability durability)
{
    AUTO_FREE char *temporary = xasprintf("%s.tmp.XXXXXX", path);
    AUTO_CLOSE int fd = mkostemp(temporary, O_CLOEXEC);
    if (fd < 0)
        return error_from_errno(errno, "create a file beside %s", path);
    struct error *error = fill(fd, path, content, mode, durability);
    close_fd(&fd); /* A program that is still open for writing cannot be run. */
    if (!error && rename(temporary, path) < 0)
        error = error_from_errno(errno, "replace %s", path);
    if (error)
        unlink(temporary);
    else if (durability == FILE_SURVIVES_POWER_LOSS)
        flush_directory_of(path);
    return error;
}

void file_remove_temporaries(const char *path)
{
    AUTO_FREE char *copy = xstrdup(path), *pattern = xasprintf("%s.tmp.", path);
    const char *directory = dirname(copy), *prefix = basename(pattern);
    AUTO_TEXT_LIST struct text_list names = {0};
    error_free(file_list_directory(directory, &names));
    VECTOR_FOR_EACH (name, &names) {
        AUTO_FREE char *found = xasprintf("%s/%s", directory, *name);
        if (slice_starts_with(slice_of_text(*name), prefix))
            unlink(found);
    }
}

struct error *file_remove(const char *path)
{
    return unlink(path) < 0 && errno != ENOENT ? error_from_errno(errno, "remove %s", path) : NULL;
}

struct error *file_make_directories(const char *path, mode_t mode)
{
    AUTO_FREE char *partial = xstrdup(path);
    for (char *end = partial + strspn(partial, "/");; end++) {
        end = strchrnul(end, '/');
        char separator = *end;
        *end = '\0';
        if (mkdir(partial, mode) < 0 && errno != EEXIST)
            return error_from_errno(errno, "create directory %s", partial);
        if (separator == '\0')
            break;
        *end = separator;
    }
    struct stat status;
    if (stat(path, &status) < 0)
        return error_from_errno(errno, "create directory %s", path);
    return S_ISDIR(status.st_mode) ? NULL : error_from_errno(ENOTDIR, "create directory %s", path);
}

struct error *file_list_directory(const char *path, struct text_list *out)
{
    struct dirent **entries;
    int count = scandir(path, &entries, NULL, NULL);
    if (count < 0)
        return error_from_errno(errno, "list %s", path);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (!text_equal(name, ".") && !text_equal(name, ".."))
            text_list_add(out, slice_of_text(name));
        free(entries[i]);
    }
    free(entries);
    VECTOR_SORT(out, text_compare_indirect);
    return NULL;
}
