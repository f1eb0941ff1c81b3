/* A series of delta responses, gathered into pushes and applied to an index. */
#include "fuzz.h"

#include "mesh/dump.h"
#include "proxy/feeds/xds_push.h"

enum { IS_POLICIES = 1, IS_WHOLE_STATE = 2, ENDS_PUSH = 4 };

static void receive(struct mesh_index *mesh, struct xds_push *push, const struct step *step)
{
    AUTO_XDS_RESPONSE struct xds_response response = {0};
    AUTO_XDS_UPDATE struct xds_update update = {.type = step->action & IS_POLICIES ? XDS_POLICIES : XDS_ADDRESSES};
    const struct xds_receipt receipt = {mesh, "istio-system", 1, .is_whole = step->action & IS_WHOLE_STATE};
    if (!xds_response_open(step->data, &response) || !xds_update_decode(&update, &response, &receipt))
        return;
    CHECK(text_is_utf8(buffer_slice(&update.rejections))); /* Or the NACK would itself be refused. */
    xds_update_moves_policy(&update, mesh, "node");
    xds_push_add(push, &update, step->data.len, XDS_SEQUEL_PROMISED, 1);
}

static void check_index(const struct mesh_index *mesh)
{
    size_t cursor = 0;
    for (const struct workload *workload; (workload = mesh_next_workload(mesh, &cursor));)
        CHECK(mesh_workload(mesh, workload->uid) == workload);
    cursor = 0;
    for (const struct service *service; (service = mesh_next_service(mesh, &cursor));) {
        struct endpoints endpoints = mesh_endpoints(mesh, service);
        for (size_t i = 0; i < endpoints.count; i++)
            CHECK(mesh_workload(mesh, endpoints.items[i].workload->uid) == endpoints.items[i].workload);
    }
    for (enum mesh_collection collection = MESH_WORKLOADS; collection <= MESH_POLICIES; collection++) {
        AUTO_BUFFER struct buffer dump = {0};
        AUTO_JSON json_t *parsed = NULL;
        mesh_dump(mesh, collection, NULL, 0, &dump);
        CHECK_OK(json_parse(buffer_slice(&dump), &parsed));
    }
}

void fuzz(struct slice input)
{
    AUTO(mesh_index_free) struct mesh_index *mesh = mesh_index_new_for_node("node");
    struct xds_push push = {0};
    AUTO_STEP struct step step = {0};
    while (take_step(&input, &step)) {
        receive(mesh, &push, &step);
        if (step.action & ENDS_PUSH) {
            AUTO_REACH struct reach reach = {0};
            xds_push_apply(&push, mesh, "node", &reach);
            xds_push_done(&push);
        }
    }
    check_index(mesh);
    xds_push_done(&push);
}
