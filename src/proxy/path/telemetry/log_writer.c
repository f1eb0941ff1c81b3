#include "proxy/path/telemetry/log_writer.h"

#include "base/buffer.h"
#include "base/file.h"
#include "base/thread.h"

#include <time.h>

enum {
    MAX_WAITING_BYTES = 16 * MIB, /* Some 30,000 lines. */
    GATHER_NS = 20 * 1000 * 1000, /* Under load, one write for all the lines of this time. */
    LAST_WRITE_SECONDS = 2,
};

struct log_writer {
    int fd;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    struct buffer waiting;
    bool stopping;
};

static void *write_lines(void *argument)
{
    struct log_writer *writer = argument;
    for (bool stopping = false; !stopping;) {
        pthread_mutex_lock(&writer->lock);
        while (writer->waiting.len == 0 && !writer->stopping)
            pthread_cond_wait(&writer->has_work, &writer->lock);
        AUTO_BUFFER struct buffer lines = writer->waiting;
        writer->waiting = (struct buffer){0};
        stopping = writer->stopping;
        pthread_mutex_unlock(&writer->lock);

        error_free(file_write_fd(writer->fd, "the log", buffer_slice(&lines))); /* There is nowhere to report it. */
        if (!stopping)
            nanosleep(&(struct timespec){.tv_nsec = GATHER_NS}, NULL);
    }
    return NULL;
}

struct error *log_writer_start(int fd, struct log_writer **ret)
{
    AUTO_FREE struct log_writer *writer = NEW(struct log_writer);
    *writer = (struct log_writer){.fd = fd, .lock = PTHREAD_MUTEX_INITIALIZER, .has_work = PTHREAD_COND_INITIALIZER};
    TRY(thread_start(&writer->thread, "log-writer", write_lines, writer));
    *ret = TAKE_PTR(writer);
    return NULL;
}

void log_writer_stop(struct log_writer *writer)
{
    if (!writer)
        return;
    pthread_mutex_lock(&writer->lock);
    writer->stopping = true;
    pthread_cond_signal(&writer->has_work);
    pthread_mutex_unlock(&writer->lock);

    struct timespec limit;
    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_sec += LAST_WRITE_SECONDS;
    /* A thread that is stuck in write() keeps the writer until the process ends. */
    if (pthread_timedjoin_np(writer->thread, NULL, &limit) == 0)
        free(writer);
}

bool log_writer_add(struct log_writer *writer, struct slice line)
{
    pthread_mutex_lock(&writer->lock);
    bool fits = writer->waiting.len + line.len <= MAX_WAITING_BYTES;
    if (fits) {
        buffer_add(&writer->waiting, line);
        pthread_cond_signal(&writer->has_work);
    }
    pthread_mutex_unlock(&writer->lock);
    return fits;
}
