/* libevent's resolver does not follow nsswitch.conf or later edits of resolv.conf, so each look-up runs getaddrinfo on
 * a thread of its own. The two sides share only a socket pair, so neither ever waits for the other. */
#include "net/resolver.h"

#include "base/fd.h"
#include "base/thread.h"

#include <netdb.h>
#include <sys/socket.h>

struct answer {
    int lookup_code; /* Of getaddrinfo. */
    int system_code; /* For EAI_SYSTEM. */
    size_t count;
    struct ip_addr addresses[RESOLVER_MAX_ADDRESSES];
};

struct question {
    char *host;
    int fd;
};

struct resolution {
    char *host;
    int fd; /* -1 if the answer was known at once. */
    struct event *event;
    struct answer answer;
    resolution_callback *on_done;
    void *context;
};

static void *look_up(void *argument)
{
    struct question *question = argument;
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;
    struct answer answer = {.lookup_code = getaddrinfo(question->host, NULL, &hints, &found)};
    answer.system_code = errno;
    for (struct addrinfo *item = found; item && answer.count < RESOLVER_MAX_ADDRESSES; item = item->ai_next) {
        union socket_address address = {0};
        struct ip_port parsed;
        memcpy(&address, item->ai_addr, min_size(item->ai_addrlen, sizeof(address)));
        if (ip_port_from_socket(&address, &parsed))
            answer.addresses[answer.count++] = parsed.ip;
    }
    if (found)
        freeaddrinfo(found);
    AUTO_CLOSE int fd = question->fd;
    free(question->host);
    free(question);
    send(fd, &answer, sizeof(answer), MSG_NOSIGNAL); /* Fails if the look-up was cancelled. */
    return NULL;
}

/* Returns an errno value. */
static int start_thread(struct resolution *resolution)
{
    int fds[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, fds) < 0)
        return errno;
    struct question *question = NEW(struct question);
    *question = (struct question){xstrdup(resolution->host), fds[1]};

    pthread_t thread;
    AUTO_ERROR struct error *error = thread_start(&thread, "resolver", look_up, question);
    if (error) {
        close_fd(&fds[0]);
        close_fd(&fds[1]);
        free(question->host);
        free(question);
        return error->code;
    }
    pthread_detach(thread);
    resolution->fd = fds[0];
    return 0;
}

static struct error *answer_error(const struct answer *answer, const char *host)
{
    if (answer->count > 0)
        return NULL;
    if (answer->lookup_code == EAI_SYSTEM)
        return error_from_errno(answer->system_code, "look up %s", host);
    return error_new(answer->lookup_code == EAI_AGAIN ? EAGAIN : ENOENT, "look up %s: %s", host,
                     gai_strerror(answer->lookup_code ? answer->lookup_code : EAI_NONAME));
}

static void on_answer(evutil_socket_t fd, short what UNUSED, void *argument)
{
    struct resolution *resolution = argument;
    struct answer answer = resolution->answer;
    if (fd >= 0 && recv(fd, &answer, sizeof(answer), 0) != (ssize_t)sizeof(answer))
        answer = (struct answer){.lookup_code = EAI_FAIL};
    AUTO_ERROR struct error *error = answer_error(&answer, resolution->host);
    resolution_callback *on_done = resolution->on_done;
    void *context = resolution->context;
    resolution_cancel(resolution);
    on_done(context, error, answer.addresses, answer.count);
}

struct resolution *resolution_start(struct event_base *loop, const char *host, resolution_callback *on_done,
                                    void *context)
{
    struct resolution *resolution = NEW(struct resolution);
    *resolution = (struct resolution){.host = xstrdup(host), .fd = -1, .on_done = on_done, .context = context};
    struct answer *answer = &resolution->answer;
    if (ip_addr_parse(slice_of_text(host), &answer->addresses[0]))
        answer->count = 1;
    else
        *answer = (struct answer){.lookup_code = EAI_SYSTEM, .system_code = start_thread(resolution)};

    bool waits = resolution->fd >= 0;
    resolution->event = must_allocate(event_new(loop, resolution->fd, waits ? EV_READ : 0, on_answer, resolution));
    event_add(resolution->event, waits ? NULL : &(struct timeval){0});
    return resolution;
}

void resolution_cancel(struct resolution *resolution)
{
    if (!resolution)
        return;
    event_free(resolution->event);
    close_fd(&resolution->fd);
    free(resolution->host);
    free(resolution);
}
