#include "agent/capture/writer.h"

#include "agent/capture/routes.h"
#include "agent/capture/sidecar_rules.h"
#include "base/list.h"
#include "base/log.h"
#include "net/kernel/capture.h"
#include "net/kernel/conntrack.h"
#include "net/kernel/nft.h"
#include "net/loop.h"

/* Each nft takes some megabytes, and a restarted agent rewrites every pod of its node. */
enum { MAX_RUNNING = 4 };

struct rule_writer {
    struct event_base *loop;
    const struct rule_settings *settings;
    struct list urgent, ordinary;
    size_t running;
    struct timer *dispatch;
};

struct rule_write {
    struct rule_writer *writer;
    struct rule_request request;
    struct list link;
    struct nft_job *job;
    struct capture_survey found;
};

static void write_free(struct rule_write *write)
{
    if (write->job) {
        write->writer->running--;
        timer_start(write->writer->dispatch, 0);
    }
    list_remove(&write->link);
    free(write);
}

static struct error *follow_up(const struct rule_write *write, uint64_t *ret_fingerprint)
{
    int netns_fd = write->request.netns_fd;
    if (write->found.istio)
        TRY(error_wrap(capture_remove_istio(netns_fd), "remove Istio's"));
    if (write->request.set == RULES_NONE)
        return return_routes_remove(netns_fd, write->writer->settings->ipv6);
    /* Or a delivery could take the addresses and ports of a connection that is older than the rules, and reset it. */
    if (!write->request.starting && !write->found.lateen && !write->found.istio)
        log_failure(LOG_LEVEL_WARN, "agent", conntrack_adopt_connections(netns_fd));
    TRY(capture_fingerprint_pod(netns_fd, ret_fingerprint));
    return *ret_fingerprint ? NULL : error_new(EAGAIN, "something removed them at once");
}

static void on_written(void *context, struct error *error)
{
    struct rule_write *write = context;
    struct rule_outcome outcome = {.had_rules = write->found.lateen || write->found.istio};
    if (!error && !write->request.sidecar)
        error = follow_up(write, &outcome.fingerprint);
    rules_written_fn *done = write->request.done;
    void *done_context = write->request.context;
    write_free(write);
    done(done_context, error, &outcome);
}

static struct error *prepare_ambient(struct rule_write *write, struct buffer *script)
{
    const struct rule_settings *settings = write->writer->settings;
    const struct rule_request *request = &write->request;
    TRY(capture_survey(request->netns_fd, &write->found));
    if (request->set == RULES_CAPTURE)
        TRY(return_routes_add(request->netns_fd, settings->ipv6));
    /* Istio's rules that came after ours have met only connections that are in our zones. */
    bool inherited = write->found.inherited || (write->found.istio && !write->found.lateen);
    rules_write_pod(script, request->set, settings, &request->options, inherited);
    return NULL;
}

static struct error *prepare_sidecar(const struct rule_write *write, struct buffer *script)
{
    const struct rule_request *request = &write->request;
    bool ipv6 = write->writer->settings->ipv6;
    TRY(sidecar_source_add(request->netns_fd, ipv6));
    if (request->sidecar->mode == INTERCEPTION_TPROXY)
        TRY(return_routes_add(request->netns_fd, ipv6));
    sidecar_rules_write(script, request->sidecar, ipv6);
    return NULL;
}

static void write_begin(struct rule_write *write)
{
    struct rule_writer *writer = write->writer;
    const struct rule_request *request = &write->request;
    AUTO_BUFFER struct buffer script = {0};
    struct error *error = request->sidecar ? prepare_sidecar(write, &script) : prepare_ambient(write, &script);
    if (error) {
        on_written(write, error);
        return;
    }
    write->job = nft_start(writer->loop, request->netns_fd, buffer_slice(&script), on_written, write);
    writer->running++;
}

static void on_dispatch(void *context)
{
    struct rule_writer *writer = context;
    while (writer->running < MAX_RUNNING) {
        struct list *next = list_pop(list_is_empty(&writer->urgent) ? &writer->ordinary : &writer->urgent);
        if (!next)
            return;
        write_begin(CONTAINER_OF(next, struct rule_write, link));
    }
}

struct rule_writer *rule_writer_new(struct event_base *loop, const struct rule_settings *settings)
{
    struct rule_writer *writer = NEW(struct rule_writer);
    *writer = (struct rule_writer){.loop = loop, .settings = settings};
    list_init(&writer->urgent);
    list_init(&writer->ordinary);
    writer->dispatch = timer_new(loop, on_dispatch, writer);
    return writer;
}

void rule_writer_free(struct rule_writer *writer)
{
    if (writer)
        timer_free(writer->dispatch);
    free(writer);
}

struct rule_write *rule_writer_start(struct rule_writer *writer, const struct rule_request *request)
{
    struct rule_write *write = NEW(struct rule_write);
    *write = (struct rule_write){.writer = writer, .request = *request};
    list_append(request->starting ? &writer->urgent : &writer->ordinary, &write->link);
    timer_start(writer->dispatch, 0);
    return write;
}

void rule_write_cancel(struct rule_write *write)
{
    if (!write)
        return;
    nft_cancel(write->job);
    write_free(write);
}

struct error *rule_writer_check(const struct rule_writer *writer, int netns_fd, uint64_t fingerprint, bool *ret_intact)
{
    uint64_t present = 0;
    bool mended = false;
    TRY(capture_fingerprint_pod(netns_fd, &present));
    if (present == fingerprint)
        TRY(return_routes_mend(netns_fd, writer->settings->ipv6, &mended));
    *ret_intact = present == fingerprint && !mended;
    return NULL;
}
