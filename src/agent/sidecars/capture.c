#include "agent/sidecars/capture.h"

#include "agent/capture/writer.h"
#include "base/fd.h"

struct sidecar_write {
    struct sidecar_capture capture;
    int netns_fd;
    struct rule_write *rules;
    sidecar_written_fn *done;
    void *context;
};

void sidecar_write_cancel(struct sidecar_write *write)
{
    if (!write)
        return;
    rule_write_cancel(write->rules);
    close_fd(&write->netns_fd);
    free(write);
}

static void on_written(void *context, struct error *error, const struct rule_outcome *outcome UNUSED)
{
    struct sidecar_write *write = context;
    sidecar_written_fn *done = write->done;
    void *done_context = write->context;
    write->rules = NULL;
    sidecar_write_cancel(write);
    done(done_context, error_wrap(error, "write its sidecar's rules"));
}

struct error *sidecar_write_start(const struct pod_tools *tools, const json_t *pod, const struct pod_network *network,
                                  sidecar_written_fn *done, void *context, struct sidecar_write **ret)
{
    AUTO_FREE struct sidecar_write *write = NEW(struct sidecar_write);
    AUTO_JSON json_t *settings = sidecar_capture_settings(pod);
    TRY(sidecar_capture_read(settings, &write->capture));
    TRY(pod_network_open(&tools->finder, network, &write->netns_fd));
    write->done = done;
    write->context = context;
    const struct rule_request request = {.netns_fd = write->netns_fd,
                                         .sidecar = &write->capture,
                                         .starting = true,
                                         .done = on_written,
                                         .context = write};
    write->rules = rule_writer_start(tools->writer, &request);
    *ret = TAKE_PTR(write);
    return NULL;
}
