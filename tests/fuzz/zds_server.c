/* Two proxies' packets, over real sockets, to the agent's ZDS server, while pods come and go. */
#include "fuzz.h"

#include "agent/zds/server.h"
#include "base/clock.h"
#include "base/fd.h"
#include "net/kernel/unix_socket.h"
#include "net/loop.h"

enum action { CONNECT, SAY, HANG_UP, OFFER, KEEP, WITHDRAW, ACTION_COUNT };

const bool fuzz_needs_isolation = true;

static void ignore_change(void *context UNUSED)
{
}

static void perform(struct zds_server *server, int proxies[2], const struct step *step)
{
    unsigned which = step->action / ACTION_COUNT % 2;
    const char *uid = which ? "a" : "b";
    switch (step->action % ACTION_COUNT) {
    case CONNECT:
        close_fd(&proxies[which]);
        error_free(unix_socket_connect(fuzz_path("zds"), SOCK_SEQPACKET | SOCK_NONBLOCK, &proxies[which]));
        break;
    case SAY:
        if (proxies[which] >= 0 && step->data.len > 0)
            error_free(unix_socket_send(proxies[which], step->data, NULL, 0));
        break;
    case HANG_UP:
        close_fd(&proxies[which]);
        break;
    case OFFER:
        CHECK_OK(zds_server_offer(server, &(struct zds_pod){uid, "shop", "cart", "cart", STDERR_FILENO}));
        CHECK(zds_server_state(server, uid) == OFFER_WAITING);
        break;
    case KEEP:
        zds_server_keep(server, uid);
        break;
    default:
        zds_server_withdraw(server, uid);
    }
    enum offer_state state = zds_server_state(server, uid);
    CHECK(state != OFFER_SERVED || zds_server_count_proxies(server) > 0);
    CHECK(state != OFFER_REFUSED || zds_server_refusal(server, uid)[0]);
}

void fuzz(struct slice input)
{
    AUTO(loop_free) struct event_base *loop = loop_new();
    AUTO_FREE char *path = xstrdup(fuzz_path("zds"));
    struct zds_server *server = NULL;
    CHECK_OK(zds_server_open(loop, &(struct zds_options){path, HOURS(1), HOURS(1), ignore_change, NULL}, &server));
    zds_server_start(server);
    int proxies[2] = {-1, -1};
    AUTO_STEP struct step step = {0};
    while (take_step(&input, &step)) {
        perform(server, proxies, &step);
        run_loop(loop);
    }
    zds_server_free(server);
    close_fd(&proxies[0]);
    close_fd(&proxies[1]);
}
