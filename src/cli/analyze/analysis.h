/* What the checks of `lateen analyze` share. Each check_* function adds its findings. */
#pragma once

#include "cli/findings.h"
#include "cli/view/view.h"

/* The kinds that the checks read, as arrays. Pods keep only the fields that matter, and are also filed by namespace. */
struct analysis {
    struct view view;
    json_t *objects[KIND_COUNT];
    json_t *pods_by_namespace, *namespaces_by_name;
    struct findings findings;
};

/* Gives the findings as findings_to_json does, less those that are suppressed: by "CODE" or "CODE=NAMESPACE/NAME". */
struct error *analyze(const struct site_flags *flags, const struct text_list *suppressed, json_t **ret) MUST_USE;

bool pod_is_in_mesh(const json_t *pod);
/* A finding that something is missing means little in files that have no workloads, and is then only information. */
struct finding_type unless_partial(const struct analysis *analysis, struct finding_type type);

void check_what_is_ignored(struct analysis *analysis, const char *namespace);
void check_policies(struct analysis *analysis);
void check_network_policies(struct analysis *analysis);
void check_services(struct analysis *analysis);
void check_enrolment(struct analysis *analysis);
/* `metadata` is at `field` in the object, and is that of an object of the kind `as`. */
void check_annotations(struct analysis *analysis, struct object_ref ref, const json_t *metadata, const char *field,
                       enum kind as);
void check_webhooks(struct analysis *analysis);
/* Whether some injector's webhook would be called for such a pod. */
bool webhooks_match(const struct analysis *analysis, const json_t *namespace_labels, const json_t *pod_labels);
