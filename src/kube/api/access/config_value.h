/* Typed values of a kubeconfig. An error names the file, the line and the key, and never the value. Pure. */
#pragma once

#include "kube/api/access/access.h"
#include "kube/reading/source.h"

/* Borrowed. One that is absent or null has no node. */
struct config_value {
    const char *file;
    const struct source_node *node;
};

struct config_value config_at(struct config_value parent, const char *key);
size_t config_count(struct config_value list); /* Of a list or a map. */
struct config_value config_item(struct config_value list, size_t index);

/* Puts the place of `key` before `cause`, which it takes. Success (NULL) passes through. */
struct error *config_blame(struct config_value parent, const char *key, struct error *cause) MUST_USE;
struct error *config_refuse(struct config_value parent, const char *key, const char *cause) MUST_USE;

/* To each of these an absent value is no error. */
struct error *config_read_typed(struct config_value parent, const char *key, enum source_type type,
                                struct config_value *ret) MUST_USE;
struct error *config_read_flag(struct config_value parent, const char *key, bool *ret) MUST_USE;
/* An empty string gives NULL, as an absent one does. */
struct error *config_read_text(struct arena *arena, struct config_value parent, const char *key, const char **ret)
    MUST_USE;
struct error *config_read_texts(struct config_value parent, const char *key, struct text_list *out) MUST_USE;
/* `key` names a file, and "<key>-data" holds the same in base64. */
struct error *config_read_pem(struct arena *arena, struct config_value parent, const char *key,
                              struct file_or_text *ret) MUST_USE;

/* A relative path starts from the file that names it. NULL gives NULL. */
const char *config_resolve_path(struct arena *arena, const char *file, const char *path);
