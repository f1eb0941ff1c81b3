#include "cli/manifests.h"

#include "cli/command.h"

bool manifest_is_ignored(const struct skipped_manifest *skipped)
{
    return !skipped->superseded &&
           (strstr(skipped->api_version, ".istio.io/") || strstr(skipped->api_version, "gateway.networking.k8s.io/"));
}

struct error *command_load_manifests(struct manifest_set *manifests, const struct text_list *paths)
{
    TRY(manifest_set_load(manifests, paths));
    if (paths->len > 0 && manifest_set_count(manifests) == 0)
        return error_new(EINVAL, "%s%s: no objects found",
                         text_equal(paths->items[0], "-") ? "standard input" : paths->items[0],
                         paths->len > 1 ? " and the other files" : "");
    VECTOR_FOR_EACH (file, &manifests->empty_files)
        command_warn("%s has no object", *file);
    if (manifests->is_forgiving)
        return NULL;
    if (paths->len > 0 && manifests->objects.len == 0)
        command_warn("no object is of a kind that Lateen uses");
    VECTOR_FOR_EACH (skipped, &manifests->skipped) {
        if (manifest_is_ignored(skipped))
            command_warn("%s:%u: %s %s is left out: Lateen does not act on this kind", skipped->file, skipped->line,
                         skipped->kind, skipped->name);
    }
    return NULL;
}
