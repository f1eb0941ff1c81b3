/* Kubeconfig files, merged as kubectl merges them: the first to set the current context, or to define a name, wins. */
#pragma once

#include "kube/api/access/access.h"

/* `context_name` is NULL for the current one. Only the entries that it leads to are checked. Errors are EINVAL, name
 * the file and the line, and never repeat a secret. */
struct error *kubeconfig_read(const struct text_list *paths, const char *context_name, struct api_access *out) MUST_USE;
/* The current context of a kubeconfig that someone else wrote, such as one in a Secret. It is refused if it names a
 * program or a file, and the environment has no part in it. `name` stands for the file in errors. */
struct error *kubeconfig_read_untrusted(const char *name, struct slice text, struct api_access *out) MUST_USE;
