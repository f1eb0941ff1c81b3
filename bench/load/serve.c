#include "bench/load/load.h"

#include "bench/must.h"

#include <unistd.h>

static uint8_t payload[MAX_REQUEST_SIZE];

/* One for each event would make the tenth in the queue wait for ten turns of every busy connection. */
static void accept_all(int epoll_fd, int listener)
{
    for (int fd; (fd = accept(listener, NULL, NULL)) >= 0;)
        watch(epoll_fd, fd, (epoll_data_t){.fd = fd});
    if (errno != EAGAIN)
        err(1, "accept");
}

_Noreturn void load_serve(const struct target *own)
{
    int epoll_fd = must(epoll_create1(0), "epoll");
    int listener = must(socket(own->address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK, 0), "socket");
    enable(listener, SOL_SOCKET, SO_REUSEADDR);
    must(bind(listener, &own->address.any, own->address_len), "bind");
    must(listen(listener, MAX_CONNECTIONS), "listen");
    watch(epoll_fd, listener, (epoll_data_t){.fd = listener});
    for (;;) {
        struct epoll_event events[EVENT_BATCH];
        int count = must(epoll_wait(epoll_fd, events, EVENT_BATCH, -1), "wait");
        for (int i = 0; i < count; i++) {
            int fd = events[i].data.fd;
            if (fd == listener) {
                accept_all(epoll_fd, listener);
                continue;
            }
            ssize_t len = recv(fd, payload, sizeof(payload), 0);
            if (len <= 0 || send(fd, payload, (size_t)len, MSG_NOSIGNAL) != len)
                close(fd);
        }
    }
}
