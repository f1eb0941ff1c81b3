/* A saved State, loaded into a real data path that is frozen, and then given up. */
#include "fuzz.h"

#include "base/fd.h"
#include "mesh/index.h"
#include "net/kernel/netns.h"
#include "net/loop.h"
#include "proxy/path/transfer/transfer.h"

#include <sys/socket.h>

enum { SOCKETS = 6 };

const bool fuzz_needs_isolation = true;

static struct event_base *loop;
static struct mesh_index *mesh;
static struct datapath *datapath;

static int new_socket(void)
{
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    CHECK(fd >= 0);
    return fd;
}

static struct datapath_pod *adopt_pod(void)
{
    if (!datapath) {
        static const struct datapath_settings settings = {.workers = 1,
                                                          .node_name = "node",
                                                          .network = "",
                                                          .pool_streams = 100,
                                                          .pool_idle_ms = 1000,
                                                          .half_closed_idle_ms = 1000};
        loop = loop_new();
        mesh = mesh_index_new();
        CHECK_OK(datapath_start(loop, &settings, mesh, &(struct datapath_demand){0}, &datapath));
    }
    const int listeners[DATAPATH_LISTENERS] = {new_socket(), new_socket(), new_socket()};
    struct datapath_pod *pod = NULL;
    CHECK_OK(datapath_adopt_pod(datapath, &(struct pod_name){"shop", "cart", "cart"}, NETNS_CURRENT, listeners, &pod));
    return pod;
}

static void load(struct datapath_pod *pod, const Handover__State *state)
{
    struct descriptors descriptors = {0};
    for (int i = 0; i < SOCKETS; i++)
        descriptors_add(&descriptors, new_socket());
    struct loading loading = {.descriptors = &descriptors};
    if (succeeds(loading_read_resources(&loading, state)) &&
        succeeds(datapath_load_connections(pod, &loading, state->pods[0]))) {
        /* What was taken can be given again. */
        struct saving saving = {.state = &(Handover__State)HANDOVER__STATE__INIT};
        Handover__Pod saved = HANDOVER__POD__INIT;
        AUTO_BUFFER struct buffer packed = {0};
        datapath_save_connections(pod, &saving, &saved);
        message_add_packed(&packed, &saved.base);
        saving_done(&saving);
    }
    loading_done(&loading);
    VECTOR_FOR_EACH (fd, &descriptors)
        close_fd(fd);
    VECTOR_DONE(&descriptors);
}

void fuzz(struct slice input)
{
    Handover__State *state = handover__state__unpack(NULL, input.len, input.data);
    if (state && state->n_pods > 0) {
        struct datapath_pod *pod = adopt_pod();
        datapath_freeze(datapath);
        load(pod, state);
        datapath_thaw(datapath, THAW_AND_FORGET);
        CHECK(datapath_count_sockets(datapath) == 0);
        datapath_remove_pod(pod);
    }
    handover__state__free_unpacked(state, NULL);
}
