/* An agent's packets, over a real socket, to the proxy's ZDS client. The pods behind it are a stand-in. */
#include "fuzz.h"

#include "base/fd.h"
#include "net/kernel/unix_socket.h"
#include "net/loop.h"
#include "proxy/feeds/zds_client.h"

#include <poll.h>

const bool fuzz_needs_isolation = true;

static bool in_snapshot;

struct error *pods_add(struct pods *pods UNUSED, const char *uid, const struct pod_name *name, int netns_fd)
{
    CHECK(uid[0] && name->namespace[0] && name->name[0] && name->service_account[0] && netns_fd >= 0);
    return uid[0] % 2 ? NULL : error_new(EIO, "%s %s %s", uid, uid, name->name);
}

void pods_remove(struct pods *pods UNUSED, const char *uid)
{
    CHECK(uid);
}

void pods_begin_snapshot(struct pods *pods UNUSED)
{
    in_snapshot = true;
}

void pods_keep(struct pods *pods UNUSED, const char *uid)
{
    CHECK(in_snapshot && uid);
}

void pods_end_snapshot(struct pods *pods UNUSED)
{
    CHECK(in_snapshot);
    in_snapshot = false;
}

/* Says whether the proxy spoke, which it must do within the size that Istio's agent reads. */
static bool hear(struct event_base *loop, int fd)
{
    uint8_t packet[KIB];
    struct unix_message message = {.data = packet, .capacity = sizeof(packet)};
    run_loop(loop);
    AUTO_ERROR struct error *error = unix_socket_receive(fd, &message);
    CHECK(!error || error->code == ECONNRESET);
    return !error && message.len > 0;
}

void fuzz(struct slice input)
{
    static int listener = -1;
    if (listener < 0)
        CHECK_OK(unix_socket_listen(fuzz_path("zds"), SOCK_SEQPACKET, 0600, UNIX_REPLACE_STALE, &listener));
    AUTO(loop_free) struct event_base *loop = loop_new();
    struct zds_client *client = zds_client_new(loop, fuzz_path("zds"), NULL);
    event_base_loop(loop, EVLOOP_ONCE);
    AUTO_CLOSE int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
    CHECK(hear(loop, fd));
    AUTO_STEP struct step step = {0};
    while (take_step(&input, &step) && step.data.len > 0 &&
           succeeds(unix_socket_send(fd, step.data, (int[]){STDERR_FILENO, STDERR_FILENO}, step.action % 3)) &&
           hear(loop, fd)) {
    }
    zds_client_free(client);
    /* On a busy machine it may have had time to connect again. */
    close_fd(&fd);
    for (struct pollfd waiting = {listener, POLLIN, 0}; poll(&waiting, 1, 0) == 1;)
        close(accept(listener, NULL, NULL));
}
