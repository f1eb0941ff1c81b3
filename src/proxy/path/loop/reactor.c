#include "proxy/path/loop/reactor.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/thread.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

enum { EVENTS_PER_PASS = 256 };

void task_init(struct task *task, void (*run)(struct task *task))
{
    *task = (struct task){.run = run};
    list_init(&task->link);
}

void task_schedule(struct reactor *reactor, struct task *task)
{
    if (task->scheduled)
        return;
    task->scheduled = true;
    list_remove(&task->link);
    list_append(task->last_pass == reactor->pass ? &reactor->next_pass : &reactor->this_pass, &task->link);
}

void task_cancel(struct task *task)
{
    task->scheduled = false;
    list_remove(&task->link);
}

void deadline_init(struct deadline *deadline, struct task *task)
{
    *deadline = (struct deadline){.task = task, .at_ms = -1};
    list_init(&deadline->link);
}

/* A timer descriptor spares each epoll_wait the cost of a timeout. */
static void wake_by(struct reactor *reactor, int64_t at_ms)
{
    if (at_ms >= reactor->timer_at_ms)
        return;
    reactor->timer_at_ms = at_ms;
    struct itimerspec setting = {.it_value = {.tv_sec = at_ms / 1000, .tv_nsec = at_ms % 1000 * 1000000}};
    timerfd_settime(reactor->timer.fd, TFD_TIMER_ABSTIME, &setting, NULL);
}

static struct deadline_lane *lane_for(struct reactor *reactor, int64_t delay_ms)
{
    VECTOR_FOR_EACH (lane, &reactor->lanes) {
        if ((*lane)->delay_ms == delay_ms)
            return *lane;
    }
    struct deadline_lane *lane = NEW(struct deadline_lane);
    lane->delay_ms = delay_ms;
    list_init(&lane->deadlines);
    VECTOR_PUSH(&reactor->lanes, lane);
    return lane;
}

void deadline_start(struct reactor *reactor, struct deadline *deadline, int64_t delay_ms)
{
    list_remove(&deadline->link);
    deadline->at_ms = reactor->now_ms + delay_ms;
    list_append(&lane_for(reactor, delay_ms)->deadlines, &deadline->link);
    wake_by(reactor, deadline->at_ms);
}

void deadline_stop(struct deadline *deadline)
{
    list_remove(&deadline->link);
    deadline->at_ms = -1;
}

bool deadline_take_expiry(struct deadline *deadline)
{
    if (deadline->at_ms != 0)
        return false;
    deadline->at_ms = -1;
    return true;
}

static void expire_deadlines(struct task *task)
{
    struct reactor *reactor = CONTAINER_OF(task, struct reactor, timer_task);
    reactor->timer_at_ms = INT64_MAX;
    VECTOR_FOR_EACH (lane, &reactor->lanes) {
        LIST_FOR_EACH (struct deadline, deadline, &(*lane)->deadlines, link) {
            if (deadline->at_ms > reactor->now_ms) {
                wake_by(reactor, deadline->at_ms);
                break;
            }
            list_remove(&deadline->link);
            deadline->at_ms = 0;
            task_schedule(reactor, deadline->task);
        }
    }
}

bool watch_start(struct reactor *reactor, struct watch *watch, uint32_t events)
{
    struct epoll_event event = {.events = events | EPOLLET, .data.ptr = watch};
    return epoll_ctl(reactor->epoll_fd, EPOLL_CTL_ADD, watch->fd, &event) == 0;
}

void watch_stop(struct reactor *reactor, struct watch *watch)
{
    epoll_ctl(reactor->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
}

static void note_events(struct reactor *reactor, struct watch *watch, uint32_t events)
{
    if ((events & EPOLLERR) && watch->error == 0)
        getsockopt(watch->fd, SOL_SOCKET, SO_ERROR, &watch->error, &(socklen_t){sizeof(watch->error)});
    watch->read_to_end |= (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR | EPOLLPRI)) != 0;
    watch->readable |= (events & (EPOLLIN | EPOLLHUP | EPOLLERR)) != 0;
    watch->writable |= (events & EPOLLOUT) != 0;
    task_schedule(reactor, watch->task);
}

static void run_pass(struct reactor *reactor)
{
    static __thread struct epoll_event events[EVENTS_PER_PASS];
    int count = epoll_wait(reactor->epoll_fd, events, EVENTS_PER_PASS, list_is_empty(&reactor->next_pass) ? -1 : 0);
    reactor->now_ms = clock_monotonic_ms();
    reactor->pass++;
    for (int i = 0; i < count; i++)
        note_events(reactor, events[i].data.ptr, events[i].events);
    /* Those that were held over come last, so that they see what this pass brings. */
    list_move_all(&reactor->this_pass, &reactor->next_pass);
    for (struct list *link; (link = list_pop(&reactor->this_pass));) {
        struct task *task = CONTAINER_OF(link, struct task, link);
        task->scheduled = false;
        task->last_pass = reactor->pass;
        task->run(task);
    }
}

static void *run_thread(void *argument)
{
    struct reactor *reactor = argument;
    while (reactor->running)
        run_pass(reactor);
    return NULL;
}

/* The bell's count is never read: under edge triggering, each write is an event anyway. */
static void take_inbox(struct task *task)
{
    struct reactor *reactor = CONTAINER_OF(task, struct reactor, bell_task);
    pthread_mutex_lock(&reactor->inbox_lock);
    list_move_all(&reactor->this_pass, &reactor->inbox);
    pthread_mutex_unlock(&reactor->inbox_lock);
}

void reactor_post(struct reactor *reactor, struct task *task)
{
    pthread_mutex_lock(&reactor->inbox_lock);
    bool was_empty = list_is_empty(&reactor->inbox);
    list_append(&reactor->inbox, &task->link);
    pthread_mutex_unlock(&reactor->inbox_lock);
    if (was_empty)
        eventfd_write(reactor->bell.fd, 1);
}

static void await(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0) {
    }
}

struct call {
    struct task task;
    void (*function)(void *argument);
    void *argument;
    sem_t done;
};

static void run_call(struct task *task)
{
    struct call *call = CONTAINER_OF(task, struct call, task);
    call->function(call->argument);
    sem_post(&call->done);
}

void reactor_call(struct reactor *reactor, void (*function)(void *argument), void *argument)
{
    struct call call = {.function = function, .argument = argument};
    task_init(&call.task, run_call);
    sem_init(&call.done, 0, 0);
    reactor_post(reactor, &call.task);
    await(&call.done);
    sem_destroy(&call.done);
}

static void run_pause(struct task *task)
{
    struct reactor *reactor = CONTAINER_OF(task, struct reactor, pause_task);
    sem_post(&reactor->paused);
    await(&reactor->resumed);
}

void reactor_begin_pause(struct reactor *reactor)
{
    reactor_post(reactor, &reactor->pause_task);
}

void reactor_await_pause(struct reactor *reactor)
{
    await(&reactor->paused);
    reactor->now_ms = clock_monotonic_ms();
}

void reactor_resume(struct reactor *reactor)
{
    reactor->now_ms = clock_monotonic_ms();
    sem_post(&reactor->resumed);
}

struct error *reactor_start(struct reactor *reactor, const char *thread_name)
{
    *reactor = (struct reactor){
        .epoll_fd = epoll_create1(EPOLL_CLOEXEC),
        .timer = {.task = &reactor->timer_task, .fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)},
        .timer_at_ms = INT64_MAX,
        .bell = {.task = &reactor->bell_task, .fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)},
        .inbox_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    list_init(&reactor->this_pass);
    list_init(&reactor->next_pass);
    list_init(&reactor->inbox);
    task_init(&reactor->timer_task, expire_deadlines);
    task_init(&reactor->bell_task, take_inbox);
    task_init(&reactor->pause_task, run_pause);
    sem_init(&reactor->paused, 0, 0);
    sem_init(&reactor->resumed, 0, 0);
    if (!watch_start(reactor, &reactor->timer, EPOLLIN) || !watch_start(reactor, &reactor->bell, EPOLLIN))
        return error_from_errno(errno, "create an event loop");

    reactor->running = true;
    struct error *error = thread_start(&reactor->thread, thread_name, run_thread, reactor);
    if (error)
        reactor->running = false;
    return error;
}

static void stop_running(void *reactor)
{
    ((struct reactor *)reactor)->running = false;
}

void reactor_stop(struct reactor *reactor)
{
    if (reactor->running) {
        reactor_call(reactor, stop_running, reactor);
        pthread_join(reactor->thread, NULL);
    }
    VECTOR_FOR_EACH (lane, &reactor->lanes)
        free(*lane);
    VECTOR_DONE(&reactor->lanes);
    close_fd(&reactor->bell.fd);
    close_fd(&reactor->timer.fd);
    close_fd(&reactor->epoll_fd);
}
