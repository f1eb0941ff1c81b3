/* Policies by key, and in the lists of those that cover a namespace or the whole mesh. */
#include "mesh/index/tables.h"

struct namespace_policies {
    struct policy_list list;
    char namespace[];
};

/* The list that a policy belongs in, which is created if need be. A selector policy is in none. */
static struct policy_list *list_for(struct mesh_index *mesh, const struct policy *policy)
{
    if (policy->scope != POLICY_NAMESPACE)
        return policy->scope == POLICY_GLOBAL ? &mesh->global_policies : NULL;
    struct namespace_policies *owner = map_get_text(&mesh->namespace_policies, policy->namespace);
    if (!owner) {
        size_t size = strlen(policy->namespace) + 1;
        owner = xcalloc(1, sizeof(*owner) + size);
        map_put_text(&mesh->namespace_policies, memcpy(owner->namespace, policy->namespace, size), owner);
    }
    return &owner->list;
}

void mesh_remove_policy(struct mesh_index *mesh, const char *key)
{
    AUTO(policy_release) const struct policy *policy = map_remove_text(&mesh->policies, key);
    struct policy_list *list = policy ? list_for(mesh, policy) : NULL;
    if (!list)
        return;
    size_t kept = 0;
    VECTOR_FOR_EACH (member, list) {
        if (*member != policy)
            list->items[kept++] = *member;
    }
    list->len = kept;
    if (kept == 0) {
        VECTOR_DONE(list);
        if (policy->scope == POLICY_NAMESPACE)
            free(map_remove_text(&mesh->namespace_policies, policy->namespace));
    }
}

void mesh_put_policy(struct mesh_index *mesh, const struct policy *policy)
{
    mesh_remove_policy(mesh, policy->key);
    map_put_text(&mesh->policies, policy->key, (void *)policy);
    struct policy_list *list = list_for(mesh, policy);
    if (!list)
        return;
    VECTOR_PUSH(list, policy);
    size_t at = list->len - 1;
    for (; at > 0 && strcmp(list->items[at - 1]->key, policy->key) > 0; at--)
        list->items[at] = list->items[at - 1];
    list->items[at] = policy;
}

const struct policy *mesh_policy(const struct mesh_index *mesh, const char *key)
{
    return map_get_text(&mesh->policies, key);
}

struct policies mesh_global_policies(const struct mesh_index *mesh)
{
    return (struct policies){mesh->global_policies.items, mesh->global_policies.len};
}

struct policies mesh_namespace_policies(const struct mesh_index *mesh, const char *namespace)
{
    const struct namespace_policies *owner = map_get_text(&mesh->namespace_policies, namespace);
    return owner ? (struct policies){owner->list.items, owner->list.len} : (struct policies){0};
}

const struct policy *mesh_next_policy(const struct mesh_index *mesh, size_t *cursor)
{
    return map_next(&mesh->policies, cursor);
}

void index_policies_done(struct mesh_index *mesh)
{
    MAP_FOR_EACH (struct namespace_policies, owner, &mesh->namespace_policies) {
        VECTOR_DONE(&owner->list);
        free(owner);
    }
    MAP_FOR_EACH (const struct policy, policy, &mesh->policies)
        policy_release(policy);
    map_done(&mesh->namespace_policies);
    map_done(&mesh->policies);
    VECTOR_DONE(&mesh->global_policies);
}
