#include "proxy/pods/saved.h"

#include "base/fd.h"
#include "proxy/pods/private.h"

void pods_save(const struct pods *pods, bool with_connections, struct saving *saving)
{
    LIST_FOR_EACH (struct pod, pod, &pods->all, link) {
        if (!pod->path)
            continue;
        Handover__Pod *saved = message_new(&saving->arena, &handover__pod__descriptor);
        saved->uid = (char *)pod->uid;
        saved->namespace_ = (char *)pod->name.namespace;
        saved->name = (char *)pod->name.name;
        saved->service_account = (char *)pod->name.service_account;
        saved->netns_descriptor = descriptors_add(&saving->descriptors, pod->netns_fd);
        saved->has_certificate = pod->has_certificate;
        datapath_save_listeners(pod->path, saving, saved);
        if (with_connections)
            datapath_save_connections(pod->path, saving, saved);
        MESSAGE_APPEND(&saving->arena, saving->state, pods, saved);
    }
}

static struct error *adopt(struct pods *pods, const Handover__Pod *saved, struct descriptors *descriptors)
{
    AUTO_CLOSE int netns_fd = descriptors_take(descriptors, saved->netns_descriptor);
    if (netns_fd < 0 || saved->n_listener_descriptors != DATAPATH_LISTENERS)
        return error_new(EINVAL, "a descriptor is missing");
    TRY(pods_register(pods, saved->uid, &(struct pod_name){saved->namespace_, saved->name, saved->service_account},
                      netns_fd));
    struct pod *pod = map_get_text(&pods->by_uid, saved->uid);
    pod->had_certificate = saved->has_certificate;
    if (pod->path)
        return NULL;
    int listeners[DATAPATH_LISTENERS];
    for (size_t i = 0; i < DATAPATH_LISTENERS; i++)
        listeners[i] = descriptors_take(descriptors, saved->listener_descriptors[i]);
    TRY(datapath_adopt_pod(pods->options.datapath, &pod->name, pod->netns_fd, listeners, &pod->path));
    pods->started++;
    pod_follow_workload(pod);
    return NULL;
}

struct error *pods_adopt(struct pods *pods, const Handover__State *state, struct descriptors *descriptors)
{
    pods_begin_snapshot(pods);
    for (size_t i = 0; i < state->n_pods; i++) {
        const Handover__Pod *saved = state->pods[i];
        TRY(error_wrap(adopt(pods, saved, descriptors), "pod %s/%s", saved->namespace_, saved->name));
    }
    pods_end_snapshot(pods);
    return NULL;
}

/* A pod that the mesh no longer knows can claim no identity, and is on its way out. */
const struct pod_name *pods_find_awaiting_certificate(const struct pods *pods)
{
    LIST_FOR_EACH (struct pod, pod, &pods->all, link) {
        if (pod->had_certificate && !pod->has_certificate && pod->claim.identity)
            return &pod->name;
    }
    return NULL;
}

struct error *pods_load(struct pods *pods, const Handover__State *state, struct loading *loading)
{
    for (size_t i = 0; i < state->n_pods; i++) {
        const Handover__Pod *saved = state->pods[i];
        const struct pod *pod = map_get_text(&pods->by_uid, saved->uid);
        TRY(error_wrap(datapath_load_connections(pod->path, loading, saved), "pod %s/%s", saved->namespace_,
                       saved->name));
    }
    return NULL;
}
