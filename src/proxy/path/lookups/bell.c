#include "proxy/path/lookups/bell.h"

#include "base/fd.h"

#include <event2/event.h>
#include <sys/eventfd.h>

struct bell {
    int fd;
    struct event *event;
    void (*on_ring)(void *context);
    void *context;
};

static void on_readable(evutil_socket_t fd, short what UNUSED, void *context)
{
    const struct bell *bell = context;
    eventfd_read(fd, &(eventfd_t){0});
    bell->on_ring(bell->context);
}

struct error *bell_new(struct event_base *loop, void (*on_ring)(void *context), void *context, struct bell **ret)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (fd < 0)
        return error_from_errno(errno, "create an event descriptor");
    struct bell *bell = *ret = NEW(struct bell);
    *bell = (struct bell){.fd = fd, .on_ring = on_ring, .context = context};
    bell->event = must_allocate(event_new(loop, fd, EV_READ | EV_PERSIST, on_readable, bell));
    event_add(bell->event, NULL);
    return NULL;
}

void bell_free(struct bell *bell)
{
    event_free(bell->event);
    close_fd(&bell->fd);
    free(bell);
}

void bell_ring(const struct bell *bell)
{
    eventfd_write(bell->fd, 1);
}
