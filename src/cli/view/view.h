/* The mesh as a command sees it: a site's objects, translated and indexed as the roles would. */
#pragma once

#include "cli/view/site.h"
#include "mesh/index.h"
#include "translate/explain.h"

/* Zeroed is empty. */
struct view {
    struct site site;
    struct translator *translator;
    struct mesh_index *mesh;
    json_t *config_map;     /* May be NULL. */
    json_t *excluding_pods; /* See exclusions.h. */
    json_t *recalled;
};

/* Warnings go to stderr. */
struct error *view_load(struct view *view, const struct site_flags *flags, const struct translator_settings *settings)
    MUST_USE;
void view_done(struct view *view);
#define AUTO_VIEW __attribute__((cleanup(view_done)))

/* The objects of a kind in one namespace, by name, which are read when they are first asked for. If that fails, there
 * is a warning, and none. Borrowed. */
json_t *view_recall(const struct view *view, enum kind kind, const char *namespace);
json_t *view_recall_one(const struct view *view, struct object_ref ref); /* Or NULL. */
