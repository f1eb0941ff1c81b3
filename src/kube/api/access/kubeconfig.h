/* Kubeconfig files, merged as kubectl merges them: the first to set the current context, or to define a name, wins. */
#pragma once

#include "kube/api/access/access.h"

/* `context_name` is NULL for the current one. Only the entries that it leads to are checked. Errors are EINVAL, name
 * the file and the line, and never repeat a secret. */
struct error *kubeconfig_read(const struct text_list *paths, const char *context_name, struct api_access *out) MUST_USE;
