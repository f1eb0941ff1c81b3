/* A worker's thread and its event loop.
 *
 * Socket events and deadlines only set flags and schedule a task; all work happens in tasks. So nothing is freed while
 * events are read, and a task that many others schedule runs once, after them: that is what batches a tunnel's writes.
 * Unless it says otherwise, a function belongs to the reactor's own thread. */
#pragma once

#include "base/error.h"
#include "base/list.h"
#include "base/vector.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>

struct task {
    struct list link; /* While it is not scheduled, its owner may keep it in a list of its own. */
    void (*run)(struct task *task);
    uint32_t last_pass;
    bool scheduled;
};

struct deadline {
    struct list link;
    struct task *task;
    int64_t at_ms; /* 0 once it has expired and nobody has taken notice; negative while it is stopped. */
};

/* A descriptor as epoll last described it. Whoever finds it exhausted clears the flag. */
struct watch {
    struct task *task;
    int fd;
    int error; /* The first that the socket reported. */
    bool readable;
    bool writable;
    bool read_to_end; /* A short read does not prove that there is no more: a FIN or urgent data lies ahead. */
    bool shared;      /* It was in a hand-over, and the other proxy may hang with a copy. */
};

/* Deadlines of one length expire in the order of their starts, so a list for each length replaces a heap. */
struct deadline_lane {
    int64_t delay_ms;
    struct list deadlines;
};

struct reactor {
    int epoll_fd;
    int64_t now_ms; /* As of the start of this pass. */
    uint32_t pass;
    struct list this_pass, next_pass;
    VECTOR(struct deadline_lane *) lanes;
    struct watch timer;
    struct task timer_task;
    int64_t timer_at_ms;
    struct watch bell;
    struct task bell_task;
    pthread_mutex_t inbox_lock;
    struct list inbox;
    struct task pause_task;
    sem_t paused, resumed;
    pthread_t thread;
    bool running;
};

struct error *reactor_start(struct reactor *reactor, const char *thread_name) MUST_USE;
/* From another thread. Harmless after a failed start. */
void reactor_stop(struct reactor *reactor);

/* From any thread. Posted tasks run in order, and must not be scheduled in any other way. */
void reactor_post(struct reactor *reactor, struct task *task);
/* From another thread: runs `function` on the reactor's, and waits for it. */
void reactor_call(struct reactor *reactor, void (*function)(void *argument), void *argument);
/* From another thread, which may act as the reactor's own from the second call to the third. */
void reactor_begin_pause(struct reactor *reactor);
void reactor_await_pause(struct reactor *reactor);
void reactor_resume(struct reactor *reactor);

void task_init(struct task *task, void (*run)(struct task *task));
/* A task runs at most once in a pass, so that a busy one cannot starve the rest. */
void task_schedule(struct reactor *reactor, struct task *task);
void task_cancel(struct task *task);

void deadline_init(struct deadline *deadline, struct task *task);
void deadline_start(struct reactor *reactor, struct deadline *deadline, int64_t delay_ms);
void deadline_stop(struct deadline *deadline);
/* True once for each expiry. */
bool deadline_take_expiry(struct deadline *deadline);

/* Edge-triggered. Returns false and sets errno on failure. */
bool watch_start(struct reactor *reactor, struct watch *watch, uint32_t events) MUST_USE;
/* Closing the descriptor is not enough: epoll goes on while anything else, even lsof, holds the socket. */
void watch_stop(struct reactor *reactor, struct watch *watch);
