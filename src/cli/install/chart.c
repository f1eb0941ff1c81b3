#include "cli/install/chart.h"

#include "base/file.h"
#include "kube/yaml.h"

struct error *chart_unpack(char **ret_directory)
{
    AUTO_FREE char *directory = xasprintf("%s/lateen-chart-XXXXXX", text_or(getenv("TMPDIR"), "/tmp"));
    if (!mkdtemp(directory))
        return error_from_errno(errno, "create %s", directory);
    *ret_directory = xstrdup(directory);
    for (const struct chart_file *file = chart_files; file->path; file++) {
        AUTO_FREE char *path = xasprintf("%s/%s", directory, file->path);
        AUTO_FREE char *parent = xasprintf("%.*s", (int)(strrchr(path, '/') - path), path);
        TRY(file_make_directories(parent, 0700));
        TRY(file_replace(path, slice_of(file->bytes, file->len), 0600, FILE_VOLATILE));
    }
    return NULL;
}

json_t *chart_default_values(void)
{
    json_t *values = NULL;
    for (const struct chart_file *file = chart_files; file->path; file++) {
        if (text_equal(file->path, "values.yaml"))
            error_free(yaml_parse(file->path, slice_of(file->bytes, file->len), &values));
    }
    return must_allocate(values);
}
