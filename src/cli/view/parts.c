#include "cli/view/parts.h"

#include "cli/view/pods.h"
#include "kube/selector.h"
#include "sandbox/channel.h"

static const struct {
    const char *name;
    const char *label; /* Which Istio's part has too, unless it is an Envoy. */
    uint16_t port;
} roles[] = {
    [PART_CONTROL] = {"control", "app=istiod", 15014},
    [PART_AGENT] = {"agent", "k8s-app=istio-cni-node", 15014},
    [PART_PROXY] = {"proxy", "app=ztunnel", 15000},
    [PART_GATEWAY] = {"gateway", NAME_LABEL "=" GATEWAY_NAME, 15000},
};

const char *part_role_name(enum part_role role)
{
    return roles[role].name;
}

bool part_role_parse(const char *name, enum part_role *ret)
{
    for (enum part_role role = 0; role < ARRAY_LEN(roles); role++) {
        if (text_equal(name, roles[role].name)) {
            *ret = role;
            return true;
        }
    }
    return false;
}

bool object_is_of_lateen(const json_t *object)
{
    return label_query_matches(PART_OF_LATEEN, object_labels(object));
}

static const char *version_of(const json_t *pod)
{
    const char *image = JSON_TEXT(part_container(pod), "image"), *tag = strrchr(image, ':');
    return text_or(object_label(pod, "app.kubernetes.io/version"), tag ? tag + 1 : "");
}

static void add_pod(struct parts *parts, enum part_role role, const json_t *pod)
{
    const json_t *metrics = json_find_named(JSON_AT(part_container(pod), "ports"), "metrics");
    struct part part = {
        .role = role,
        .namespace = object_namespace(pod),
        .name = object_name(pod),
        .node = JSON_TEXT(pod, "spec", "nodeName"),
        .revision = role == PART_CONTROL ? text_or(object_label(pod, REVISION_KEY), DEFAULT_REVISION) : "",
        .version = version_of(pod),
        .trouble = pod_trouble(pod, &parts->arena),
        .is_lateen = object_is_of_lateen(pod),
        .is_running = JSON_AT(part_container_status(pod), "state", "running"),
        .port = role == PART_AGENT && metrics ? (uint16_t)json_integer_value(JSON_AT(metrics, "containerPort"))
                                              : roles[role].port,
        .pod = pod,
    };
    VECTOR_PUSH(&parts->all, ARENA_COPY(&parts->arena, &part, 1));
}

/* Only in the system namespace: anywhere else, anybody could put these labels on a pod. */
static struct error *find_in_cluster(struct parts *parts)
{
    const struct store_query query = {KIND_POD, parts->site->system_namespace, .fields = "status.phase!=Failed"};
    TRY(site_collect(parts->site, &query, &parts->found));
    JSON_FOR_EACH (pod, parts->found) {
        for (enum part_role role = 0; role < ARRAY_LEN(roles); role++) {
            if (label_query_matches(roles[role].label, object_labels(pod)) &&
                !JSON_AT(pod, "metadata", "deletionTimestamp"))
                add_pod(parts, role, pod);
        }
    }
    return NULL;
}

static struct error *find_in_sandbox(struct parts *parts)
{
    AUTO_CHANNEL_MESSAGE struct channel_message reply = {0};
    TRY(channel_call(json_pack("{ss}", "command", "parts"), &reply));
    parts->found = json_incref(JSON_AT(reply.body, "parts"));
    JSON_FOR_EACH (entry, parts->found) {
        struct part part = {
            .namespace = parts->site->system_namespace,
            .name = JSON_TEXT(entry, "name"),
            .node = JSON_TEXT(entry, "node"),
            .version = "",
            .trouble = json_is_true(JSON_AT(entry, "ready")) ? "" : "not ready",
            .is_lateen = true,
            .is_running = true,
        };
        if (!part_role_parse(JSON_TEXT(entry, "role"), &part.role))
            continue;
        part.revision = part.role == PART_CONTROL ? DEFAULT_REVISION : "";
        part.port = roles[part.role].port;
        VECTOR_PUSH(&parts->all, ARENA_COPY(&parts->arena, &part, 1));
    }
    return NULL;
}

static int compare_parts(const void *left, const void *right)
{
    const struct part *a = *(const struct part *const *)left, *b = *(const struct part *const *)right;
    if (a->role != b->role)
        return (int)a->role - (int)b->role;
    return text_equal(a->node, b->node) ? strcmp(a->name, b->name) : strverscmp(a->node, b->node);
}

struct error *parts_find(struct parts *parts, const struct site *site)
{
    parts->site = site;
    if (site->planned)
        return error_new(EINVAL, "files have no running proxies; leave -f out, or give --sandbox");
    TRY(site->cluster ? find_in_cluster(parts) : find_in_sandbox(parts));
    VECTOR_SORT(&parts->all, compare_parts);
    return NULL;
}

void parts_done(struct parts *parts)
{
    VECTOR_DONE(&parts->all);
    json_decref(parts->found);
    arena_done(&parts->arena);
}

struct part_list parts_select(const struct parts *parts, enum part_role role, const char *which)
{
    struct part_list chosen = {0};
    VECTOR_FOR_EACH (item, &parts->all) {
        const struct part *part = *item;
        if (part->role == role && part->is_running &&
            (!which || text_equal(which, part->name) ||
             text_equal(which, role == PART_CONTROL ? part->revision : part->node)))
            VECTOR_PUSH(&chosen, part);
    }
    return chosen;
}

struct part_list parts_select_own_control(const struct parts *parts, const char *which)
{
    AUTO_VECTOR struct part_list all = parts_select(parts, PART_CONTROL, which);
    struct part_list own = {0};
    VECTOR_FOR_EACH (part, &all) {
        if ((*part)->is_lateen)
            VECTOR_PUSH(&own, *part);
    }
    return own;
}
