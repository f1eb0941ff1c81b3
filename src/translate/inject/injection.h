/* One injection in progress, and its steps in their order. Private to this folder. */
#pragma once

#include "base/text.h"
#include "kube/conventions/sidecar.h"
#include "kube/kind.h"
#include "translate/inject/inject.h"

#define SIDECAR_KEY(name) "sidecar.istio.io/" name
#define STATUS_PORT_VARIABLE "LATEEN_STATUS_PORT"
#define REVOCATIONS_DIRECTORY "/var/run/secrets/revocations"
#define REVOCATIONS_FILE "ca-crl.pem"

enum {
    MAX_ANNOTATION_BYTES = 64 * KIB, /* Of one that holds YAML or JSON. */
    MAX_VARIABLE_BYTES = 120 * KIB,  /* Linux starts no program with a variable over 128 KiB. */
};

/* The fields of a pod's spec. */
static const char *const container_lists[] = {"containers", "initContainers"};

/* It owns all but the first four. */
struct injection {
    const struct inject_request *request;
    const json_t *settings;
    json_t *spec, *annotations; /* Within `pod`. */
    json_t *pod, *warnings;
    json_t *earlier_status; /* If the pod has been injected before. */
    json_t *earlier;        /* By name, the containers of that injection. */
    json_t *overrides;      /* By name, what the user wrote of the injected containers. */
    json_t *config;         /* The ProxyConfig in effect. */
    json_t *proxy;
    json_t *capturer; /* The init container that writes or checks the rules, if any. */
    json_t *volumes, *capture_settings;
    bool is_native;
    struct sidecar_capture capture;
};

/* annotations.c */
struct error *injection_read_annotations(struct injection *injection) MUST_USE;
void injection_warn(struct injection *injection, const char *format, ...) PRINTF_LIKE(2, 3);
const char *injection_annotation(const struct injection *injection, const char *key); /* NULL if absent. */
/* The next three leave their last argument alone if the annotation is absent. */
struct error *injection_switch(const struct injection *injection, const char *key, bool *value) MUST_USE;
struct error *injection_number(const struct injection *injection, const char *key, int *value) MUST_USE;
struct error *injection_map(const struct injection *injection, const char *key, json_t **ret) MUST_USE;
struct error *annotation_is_not(const char *key, const char *value, const char *what) ALLOCATES;

/* overrides.c: takes the containers that have the sidecar's names out of the pod. */
struct error *injection_take_containers(struct injection *injection) MUST_USE;
/* `rendered` over the earlier container of its name, and the user's override over both. Takes `rendered`. */
json_t *injection_finish_container(const struct injection *injection, json_t *rendered) ALLOCATES;

/* volumes.c */
struct error *injection_make_volumes(struct injection *injection, json_t *mounts) MUST_USE;

/* variables.c. Values are plain text here, and escaped against the kubelet's $(NAME) in the container. */
struct error *injection_make_variables(const struct injection *injection, json_t **ret) MUST_USE;
json_t *variable_of_field(const char *name, const char *path) ALLOCATES;
json_t *unexpanded_string(const char *text) ALLOCATES;
char *container_variable(const json_t *container, const char *name) ALLOCATES; /* "" if it has none. */
/* As JSON text, at the end. An empty `value` only removes it. */
struct error *container_set_json_variable(json_t *container, const char *name, const json_t *value) MUST_USE;
json_t *container_json_variable(const json_t *container, const char *name); /* NULL if it has none. */

/* containers.c */
struct error *injection_make_containers(struct injection *injection) MUST_USE;

/* identity.c: the user and group that the proxy runs as. */
struct error *injection_make_security_context(struct injection *injection, json_t **ret) MUST_USE;
/* Once the proxy has its overrides. Completes `capture`. */
struct error *injection_settle_identity(struct injection *injection) MUST_USE;
json_t *security_context_new(json_int_t user, json_int_t group, json_t *capabilities) ALLOCATES;

/* probes.c, scraping.c, metadata.c and placement.c */
struct error *injection_rewrite_probes(struct injection *injection) MUST_USE;
struct error *injection_merge_metrics(struct injection *injection) MUST_USE;
struct error *injection_mark_pod(struct injection *injection) MUST_USE;
void injection_place_containers(struct injection *injection);
