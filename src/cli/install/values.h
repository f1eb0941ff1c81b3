/* Chart values, and how the flags of `lateen install` give them. A path has dots between its keys, and "\." for a dot
 * within one. */
#pragma once

#include "kube/reading/source.h"

/* Takes `value`, and creates what is missing on the way. NULL removes the key. */
void values_set(json_t *values, const char *path, json_t *value);
/* Maps are merged, and anything else is replaced. A null stays, since it tells Helm to drop the chart's default. */
void values_merge(json_t *values, const json_t *more);

/* Each merges into `values`, and warns of every field that Lateen cannot honour. One that names the system namespace
 * sets the key "namespace", which is not the chart's. Errors are EINVAL. */
struct error *values_read_file(json_t *values, const char *path) MUST_USE;
struct error *values_read_setting(json_t *values, const char *assignment) MUST_USE;
struct error *values_set_image(json_t *values, const char *reference) MUST_USE;

/* A field of an IstioOperator's spec, or of Istio's charts below "values". */
struct istio_field {
    const char *file;
    const char *path;
    const char *shown_path; /* As the file has it. */
    const struct source_member *member;
};
struct error *values_translate(json_t *values, const struct istio_field *field) MUST_USE;
