/* Lets the end-to-end tests use a directory store without a sandbox.
 *
 *   store-tool DIR put|delete           reads manifests from stdin, and prints the revision
 *   store-tool DIR put-live KIND        the same for one object in JSON, of a kind that manifests do not have
 *   store-tool DIR get KIND NAMESPACE NAME
 *   store-tool DIR token NAMESPACE POD AUDIENCE */
#include "base/clock.h"
#include "base/file.h"
#include "cli/command.h"
#include "kube/directory.h"
#include "kube/manifest.h"
#include "kube/validate.h"

#include <inttypes.h>
#include <stdio.h>

static struct error *write_manifests(struct directory *directory, bool delete)
{
    AUTO_MANIFEST_SET struct manifest_set set = {0};
    AUTO_TEXT_LIST struct text_list paths = {0};
    text_list_add(&paths, SLICE_LITERAL("-"));
    TRY(manifest_set_load(&set, &paths));
    TRY(directory_begin(directory));
    VECTOR_FOR_EACH (item, &set.objects) {
        const struct manifest *manifest = *item;
        TRY(delete ? directory_delete(directory, object_ref_of(manifest->kind, manifest->object))
                   : directory_put(directory, manifest->kind, manifest->object));
    }
    uint64_t revision;
    TRY(directory_commit(directory, &revision));
    printf("%" PRIu64, revision);
    return NULL;
}

static struct error *put_live(struct directory *directory, enum kind kind)
{
    AUTO_BUFFER struct buffer text = {0};
    AUTO_JSON json_t *object = NULL;
    TRY(file_read_fd(fileno(stdin), "stdin", OBJECT_MAX_SIZE, &text));
    TRY(json_parse(buffer_slice(&text), &object));
    return directory_put(directory, kind, object);
}

static struct error *run(int argc, char **argv)
{
    AUTO(directory_free) struct directory *directory = NULL;
    TRY(directory_open(argv[1], DIRECTORY_CREATE, &directory));
    enum kind kind;
    if (text_equal(argv[2], "put") || text_equal(argv[2], "delete"))
        return write_manifests(directory, text_equal(argv[2], "delete"));
    if (argc == 4 && text_equal(argv[2], "put-live") && kind_parse(argv[3], &kind))
        return put_live(directory, kind);
    if (argc == 6 && text_equal(argv[2], "get") && kind_parse(argv[3], &kind)) {
        AUTO_JSON json_t *object = NULL;
        TRY(directory_get(directory, (struct object_ref){kind, argv[4], argv[5]}, &object));
        json_dumpf(object, stdout, 0);
        return NULL;
    }
    if (argc == 6 && text_equal(argv[2], "token")) {
        AUTO_FREE char *token = NULL;
        TRY(directory_issue_token(directory, argv[3], argv[4], argv[5], HOURS(1), &token));
        fputs(token, stdout);
        return NULL;
    }
    return error_new(EINVAL, "bad arguments");
}

int main(int argc, char **argv)
{
    return command_failed(argc < 3 ? error_new(EINVAL, "too few arguments") : run(argc, argv));
}
