#include "proxy/path/worker.h"

#include "base/fd.h"

#include <fcntl.h>

struct error *worker_start(struct datapath *datapath, uint32_t index, void (*recheck)(struct task *task),
                           struct worker **ret)
{
    struct worker *worker = *ret = NEW(struct worker);
    worker->datapath = datapath;
    worker->index = index;
    list_init(&worker->shards);
    list_init(&worker->parked);
    list_init(&worker->handshakes);
    task_init(&worker->recheck, recheck);
    deadline_init(&worker->recheck_deadline, &worker->recheck);
    worker->aead = aead_new(aead_fastest_library());
    worker->batch = xmalloc(sizeof(*worker->batch));
    worker->batch->len = 0;
    worker->input = xmalloc(WORKER_INPUT_LEN);
    /* Without a pipe, or with a small one, plaintext relays are only slower. */
    if (pipe2(worker->pipe, O_CLOEXEC | O_NONBLOCK) == 0)
        fcntl(worker->pipe[0], F_SETPIPE_SZ, WORKER_PIPE_LEN);
    else
        worker->pipe[0] = worker->pipe[1] = -1;

    AUTO_FREE char *name = xasprintf("worker-%u", index);
    return reactor_start(&worker->reactor, name);
}

void worker_free(struct worker *worker)
{
    reactor_stop(&worker->reactor);
    aead_free(worker->aead);
    free(worker->batch);
    free(worker->input);
    h2_headers_done(&worker->headers);
    buffer_done(&worker->scratch);
    chunk_cache_done(&worker->chunks);
    close_fd(&worker->pipe[0]);
    close_fd(&worker->pipe[1]);
    free(worker);
}

const struct mesh_index *worker_borrow_mesh(struct worker *worker)
{
    struct datapath *datapath = worker->datapath;
    if (pthread_rwlock_tryrdlock(&datapath->mesh_lock) == 0)
        return datapath->mesh;
    /* The change may end before it sees this request, so look once more. */
    worker->wants_news = true;
    return pthread_rwlock_tryrdlock(&datapath->mesh_lock) == 0 ? datapath->mesh : NULL;
}

void worker_return_mesh(struct worker *worker)
{
    pthread_rwlock_unlock(&worker->datapath->mesh_lock);
}

void worker_park(struct worker *worker, struct task *task)
{
    worker->wants_news = true;
    task_cancel(task);
    list_append(&worker->parked, &task->link);
}

void worker_wake_parked(struct worker *worker)
{
    worker->wants_news = false;
    LIST_FOR_EACH (struct task, task, &worker->parked, link)
        task_schedule(&worker->reactor, task);
}

static void wake(void *worker)
{
    worker_wake_parked(worker);
}

void workers_spread_news(void *context)
{
    struct datapath *datapath = context;
    for (uint32_t i = 0; i < datapath->worker_count; i++) {
        if (datapath->workers[i]->wants_news)
            reactor_call(&datapath->workers[i]->reactor, wake, datapath->workers[i]);
    }
}
