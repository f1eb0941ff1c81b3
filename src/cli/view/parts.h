/* The running parts of a mesh, on a cluster or in the sandbox, and questions to their HTTP ports. Istio's own parts are
 * found too. */
#pragma once

#include "cli/view/site.h"

enum part_role { PART_CONTROL, PART_AGENT, PART_PROXY, PART_GATEWAY };
enum { PROXY_METRICS_PORT = 15020 }; /* Also the gateway's. The other roles serve metrics with their debug routes. */

/* No string is NULL. */
struct part {
    enum part_role role;
    const char *namespace, *name, *node;
    const char *revision, *version;
    const char *trouble; /* Why it is not ready, or "". */
    bool is_lateen, is_running;
    uint16_t port;     /* Of its debug routes. */
    const json_t *pod; /* NULL in the sandbox. */
};

static inline bool part_serves_node(const struct part *part)
{
    return part->role == PART_AGENT || part->role == PART_PROXY;
}

struct part_list VECTOR_BODY(const struct part *);

/* Zeroed is empty. */
struct parts {
    const struct site *site;
    struct part_list all; /* By role, node and name. Pods that are being deleted are left out. */
    json_t *found;
    struct arena arena;
};

struct error *parts_find(struct parts *parts, const struct site *site) MUST_USE;
void parts_done(struct parts *parts);
#define AUTO_PARTS __attribute__((cleanup(parts_done)))

const char *part_role_name(enum part_role role);
bool part_role_parse(const char *name, enum part_role *ret);
bool object_is_of_lateen(const json_t *object);

/* Those of a role that are running. Unless `which` is NULL, it is their name, node or revision. */
struct part_list parts_select(const struct parts *parts, enum part_role role, const char *which);
struct part_list parts_select_own_control(const struct parts *parts, const char *which); /* No istiod. */

/* Either `error` is set, and names the part, or the answer was a 200 with this body. Both are borrowed. */
typedef void part_answer_fn(void *context, const struct part *part, const struct error *error, struct slice body);
struct part_question {
    const char *method, *path;
    uint16_t port; /* If not the part's own. */
    part_answer_fn *answered;
    void *context;
};
/* Asks several at a time, and returns once all have answered or failed. */
void parts_ask(const struct parts *parts, const struct part_list *whom, const struct part_question *question);
/* Gives an object with each part's JSON under its name, and the failures in `errors`, under theirs. */
json_t *parts_gather(const struct parts *parts, const struct part_list *whom, const char *path, json_t *errors)
    ALLOCATES;
