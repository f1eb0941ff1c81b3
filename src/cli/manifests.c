#include "cli/manifests.h"

#include "cli/command.h"

struct error *command_load_manifests(struct manifest_set *manifests, const struct text_list *paths)
{
    TRY(manifest_set_load(manifests, paths));
    if (paths->len > 0 && manifests->objects.len == 0 && manifests->skipped.len == 0)
        return error_new(EINVAL, "%s%s: no objects found",
                         text_equal(paths->items[0], "-") ? "standard input" : paths->items[0],
                         paths->len > 1 ? " and the other files" : "");
    if (paths->len > 0 && manifests->objects.len == 0)
        command_warn("no object is of a kind that Lateen uses");
    VECTOR_FOR_EACH (skipped, &manifests->skipped) {
        if (!skipped->superseded &&
            (strstr(skipped->api_version, ".istio.io/") || strstr(skipped->api_version, "gateway.networking.k8s.io/")))
            command_warn("%s:%u: %s %s is left out: Lateen does not act on this kind", skipped->file, skipped->line,
                         skipped->kind, skipped->name);
    }
    VECTOR_FOR_EACH (file, &manifests->empty_files)
        command_warn("%s has no object", *file);
    return NULL;
}
