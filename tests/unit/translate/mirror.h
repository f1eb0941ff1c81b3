/* A translator, and what a proxy would hold that had followed each of its flushes. */
#pragma once

#include "../kube/support.h"

#include "mesh/dump.h"
#include "translate/explain.h"

struct mirror {
    struct translator *translator;
    struct mesh_index *mesh;
    json_t *encodings;    /* In hex, by resource name. */
    struct buffer events; /* Of the last flush: "+name -name ". */
};

struct mirror mirror_new(const struct translator_settings *settings);
struct mirror mirror_with_config(const char *mesh_config);
void mirror_done(struct mirror *mirror);
#define AUTO_MIRROR __attribute__((cleanup(mirror_done)))

/* Also checks that nothing is reported in vain, and that no workload ever names a policy that is missing. */
const char *mirror_flush(struct mirror *mirror);

/* `name` is "namespace/name", or a name alone; `body` is the rest of the object, in YAML. */
json_t *make_object(enum kind kind, const char *name, const char *body);
struct error *mirror_try(struct mirror *mirror, enum kind kind, const char *name, const char *body) MUST_USE;
/* These two flush, and give the events. */
const char *mirror_put(struct mirror *mirror, enum kind kind, const char *name, const char *body);
const char *mirror_delete(struct mirror *mirror, enum kind kind, const char *name);

const struct workload *mirror_pod(const struct mirror *mirror, const char *name);

/* Only the fields that `expected_yaml` names are compared. Takes over `actual`. */
void assert_fields(json_t *actual, const char *expected_yaml);
/* A service's endpoints, by the last part of their uids, with their ports: "{a: {80: 8080}}". */
void assert_members(const struct mirror *mirror, const char *service_key, const char *expected_yaml);
void assert_service(const struct mirror *mirror, const char *key, const char *expected_yaml);
/* Some notice, as "field: text", holds `expected`. With "", there is none. */
void assert_object_notices(const struct mirror *mirror, enum kind kind, const char *name, const char *expected);

/* The merge patch, which the caller owns, or NULL. */
json_t *mirror_plan_status(struct mirror *mirror, enum kind kind, const char *name);
/* Those that would be written, as "{type: True Reason}". */
void assert_conditions(struct mirror *mirror, enum kind kind, const char *name, const char *expected_yaml);
