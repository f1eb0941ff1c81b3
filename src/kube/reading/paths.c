#include "kube/reading/paths.h"

#include "base/file.h"
#include "kube/schema/formats.h"

#include <sys/stat.h>
#include <unistd.h>

/* Room for all the pods of a large cluster, as kubectl prints them. */
#define MAX_FILE_SIZE (256 * MIB)
#define STDIN_NAME "<stdin>"

static struct error *load_file(const char *path, manifest_file_fn *visit, void *context)
{
    AUTO_BUFFER struct buffer text = {0};
    bool is_stdin = text_equal(path, "-");
    TRY(is_stdin ? file_read_fd(STDIN_FILENO, STDIN_NAME, MAX_FILE_SIZE, &text)
                 : file_read(path, MAX_FILE_SIZE, &text));
    return visit(context, is_stdin ? STDIN_NAME : path, buffer_slice(&text));
}

static bool is_directory(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static struct error *load_directory(const char *directory, manifest_file_fn *visit, void *context)
{
    AUTO_TEXT_LIST struct text_list names = {0};
    TRY(file_list_directory(directory, &names));
    bool found = false;
    VECTOR_FOR_EACH (name, &names) {
        const char *extension = strrchr(*name, '.');
        AUTO_FREE char *path =
            xasprintf("%s%s%s", directory, slice_ends_with(slice_of_text(directory), "/") ? "" : "/", *name);
        if (!extension || !words_include(".yaml .yml .json", extension) || is_directory(path))
            continue;
        TRY(load_file(path, visit, context));
        found = true;
    }
    return found ? NULL : error_new(EINVAL, "%s holds no .yaml, .yml or .json file", directory);
}

struct error *manifest_files_read(const struct text_list *paths, manifest_file_fn *visit, void *context)
{
    VECTOR_FOR_EACH (path, paths) {
        bool many = strcmp(*path, "-") != 0 && is_directory(*path);
        struct error *error = many ? load_directory(*path, visit, context) : load_file(*path, visit, context);
        if (error) {
            error->code = EINVAL;
            return error;
        }
    }
    return NULL;
}
