#include "bench/load/load.h"

#include "bench/must.h"

#include <netinet/tcp.h>
#include <time.h>

int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

int dial(const struct target *server)
{
    int fd = must(socket(server->address.any.sa_family, SOCK_STREAM, 0), "socket");
    must(connect(fd, &server->address.any, server->address_len), "connect");
    return fd;
}

void enable(int fd, int level, int option)
{
    must(setsockopt(fd, level, option, &(int){1}, sizeof(int)), "set a socket option");
}

void watch(int epoll_fd, int fd, epoll_data_t data)
{
    enable(fd, IPPROTO_TCP, TCP_NODELAY);
    must(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, data}), "watch a socket");
}
