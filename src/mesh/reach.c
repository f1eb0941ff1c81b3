#include "mesh/reach.h"

void reach_done(struct reach *reach)
{
    map_done(&reach->namespaces);
    map_done(&reach->policies);
    map_done(&reach->workloads);
    arena_done(&reach->names);
}

static void add_name(struct reach *reach, struct map *set, const char *name)
{
    if (map_get_text(set, name))
        return;
    char *copy = arena_dup(&reach->names, slice_of_text(name));
    map_put_text(set, copy, copy);
}

void reach_add_policy(struct reach *reach, const struct policy *policy)
{
    if (!policy)
        return;
    reach->everything |= policy->scope == POLICY_GLOBAL;
    if (policy->scope == POLICY_NAMESPACE)
        add_name(reach, &reach->namespaces, policy->namespace);
    add_name(reach, &reach->policies, policy->key);
}

/* By name and not by uid, since that is how a pod finds its record, of which there may be two. */
void reach_add_workload(struct reach *reach, const struct workload *workload)
{
    if (workload)
        add_name(reach, &reach->workloads, workload->name);
}

bool reach_is_empty(const struct reach *reach)
{
    return !reach->everything && reach->policies.len == 0 && reach->workloads.len == 0;
}

bool reach_covers(const struct reach *reach, const struct workload *workload)
{
    bool covers = reach->everything || map_get_text(&reach->namespaces, workload->namespace) ||
                  map_get_text(&reach->workloads, workload->name);
    for (uint32_t i = 0; !covers && i < workload->policy_count; i++)
        covers = map_get_text(&reach->policies, workload->policies[i]);
    return covers;
}
