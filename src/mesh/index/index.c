/* The life of an index, and what spans its tables. */
#include "mesh/index/tables.h"

#include "base/text.h"

struct mesh_index *mesh_index_new(void)
{
    return mesh_index_new_for_node("");
}

struct mesh_index *mesh_index_new_for_node(const char *node)
{
    struct mesh_index *mesh = NEW(struct mesh_index);
    mesh->node = xstrdup(text_or(node, ""));
    return mesh;
}

void mesh_index_free(struct mesh_index *mesh)
{
    if (!mesh)
        return;
    index_workloads_done(mesh);
    index_services_done(mesh);
    index_policies_done(mesh);
    free(mesh->node);
    free(mesh);
}

void mesh_put_address(struct mesh_index *mesh, struct mesh_address address)
{
    if (address.workload)
        mesh_put_workload(mesh, address.workload);
    else
        mesh_put_service(mesh, address.service);
}

struct error *mesh_put_encoded(struct mesh_index *mesh, bool is_policy, struct slice encoding)
{
    if (is_policy) {
        const struct policy *policy;
        TRY(policy_decode(encoding, NULL, &policy));
        mesh_put_policy(mesh, policy);
    } else {
        struct mesh_address address;
        TRY(mesh_address_decode(encoding, NULL, 0, &address));
        mesh_put_address(mesh, address);
    }
    return NULL;
}

void mesh_remove_address(struct mesh_index *mesh, const char *name)
{
    if (!index_remove_workload(mesh, name))
        index_remove_service(mesh, name);
}

bool mesh_has_address(const struct mesh_index *mesh, const char *network, const struct ip_addr *ip)
{
    return index_has_service_address(mesh, network, ip) || mesh_workload_at(mesh, network, ip);
}
