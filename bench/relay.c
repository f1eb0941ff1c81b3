/* The least that a proxy can do: one read and one write for each piece, with no TLS and no capture.
 *
 * Its writes block, which is safe for the benchmark's loads, as none of them fills both directions at once. */
#include "base/address.h"
#include "base/memory.h"
#include "base/thread.h"
#include "bench/must.h"

#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <unistd.h>

enum { MAX_WORKERS = 64, EVENT_BATCH = 128, PIECE_SIZE = 256 * KIB, BACKLOG = 1024 };

struct pair {
    int fds[2];
    bool ended[2];
};

/* The low bit of the pointer says which side. */
static void watch(int epoll_fd, struct pair *pair, unsigned side)
{
    must(setsockopt(pair->fds[side], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)), "set a socket option");
    struct epoll_event event = {EPOLLIN, {.ptr = (char *)pair + side}};
    must(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, pair->fds[side], &event), "watch a socket");
}

static void relay(int epoll_fd, char *tagged, uint8_t *piece)
{
    unsigned side = (uintptr_t)tagged & 1;
    struct pair *pair = (void *)(tagged - side);
    ssize_t len = recv(pair->fds[side], piece, PIECE_SIZE, 0);
    if (len > 0 && send(pair->fds[!side], piece, (size_t)len, MSG_NOSIGNAL) == len)
        return;
    epoll_ctl(epoll_fd, EPOLL_CTL_DEL, pair->fds[side], NULL);
    shutdown(pair->fds[!side], SHUT_WR);
    pair->ended[side] = true;
    if (!pair->ended[!side])
        return;
    close(pair->fds[0]);
    close(pair->fds[1]);
    free(pair);
}

/* A pair is announced on a pipe, so that only its worker ever touches it. */
static _Noreturn void *work(void *argument)
{
    int arrivals = *(int *)argument, epoll_fd = must(epoll_create1(0), "epoll");
    must(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, arrivals, &(struct epoll_event){.events = EPOLLIN}), "watch a pipe");
    static __thread uint8_t piece[PIECE_SIZE];
    for (;;) {
        struct epoll_event events[EVENT_BATCH];
        int count = must(epoll_wait(epoll_fd, events, EVENT_BATCH, -1), "wait");
        for (int i = 0; i < count; i++) {
            if (events[i].data.ptr) {
                relay(epoll_fd, events[i].data.ptr, piece);
                continue;
            }
            struct pair *pair = NEW(struct pair);
            must((int)read(arrivals, pair->fds, sizeof(pair->fds)), "take a connection");
            watch(epoll_fd, pair, 0);
            watch(epoll_fd, pair, 1);
        }
    }
}

int main(int argc, char **argv)
{
    struct ip_port own, target;
    uint64_t workers;
    if (argc != 4 || !ip_port_parse(slice_of_text(argv[1]), &own) || !ip_port_parse(slice_of_text(argv[2]), &target) ||
        !slice_parse_uint(slice_of_text(argv[3]), MAX_WORKERS, &workers) || workers == 0)
        errx(2, "usage: lateen-relay IP:PORT TARGET_IP:PORT WORKERS");
    static int pipes[MAX_WORKERS][2];
    for (uint64_t i = 0; i < workers; i++) {
        must(pipe(pipes[i]), "make a pipe");
        pthread_t thread;
        must_succeed(thread_start(&thread, "worker", work, pipes[i]));
    }

    union socket_address address;
    socklen_t address_len = ip_port_to_socket(&own, &address);
    int listener = must(socket(address.any.sa_family, SOCK_STREAM, 0), "socket");
    must(bind(listener, &address.any, address_len), "bind");
    must(listen(listener, BACKLOG), "listen");
    address_len = ip_port_to_socket(&target, &address);
    for (uint64_t turn = 0;; turn++) {
        int fds[2] = {must(accept(listener, NULL, NULL), "accept"),
                      must(socket(address.any.sa_family, SOCK_STREAM, 0), "socket")};
        must(connect(fds[1], &address.any, address_len), "connect");
        must((int)write(pipes[turn % workers][1], fds, sizeof(fds)), "pass a connection");
    }
}
