#include "agent/capture/writer.h"

#include "base/file.h"
#include "base/list.h"
#include "net/kernel/netns.h"
#include "net/loop.h"

/* Each nft takes some megabytes, and a restarted agent rewrites every pod of its node. */
enum { MAX_RUNNING = 4 };
/* Istio's numbers, so that either agent can clean up after the other. */
enum { RETURN_RULE_PRIORITY = 32764, RETURN_TABLE = 100 };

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
};

/* The file is missing if the kernel has no IPv6. */
static struct error *check_ipv6(int netns_fd, bool *ret_enabled)
{
    AUTO_BUFFER struct buffer value = {0};
    TRY(netns_enter(netns_fd));
    AUTO_ERROR struct error *error = file_read("/proc/sys/net/ipv6/conf/lo/disable_ipv6", KIB, &value);
    netns_leave();
    *ret_enabled = !error && slice_is(slice_trim(buffer_slice(&value)), "0");
    return error && error->code != ENOENT ? TAKE_PTR(error) : NULL;
}

static struct error *route_family(struct netlink *netlink, int family, bool wanted)
{
    const struct route route = {
        .destination.addr = ip_addr_any(family), .link = "lo", .table = RETURN_TABLE, .local = true};
    const struct mark_rule rule = {family, RETURN_RULE_PRIORITY, MARK_TO_PROXY, MARK_MASK, RETURN_TABLE};
    TRY(wanted ? netlink_add_route(netlink, &route) : netlink_delete_route(netlink, &route));
    return wanted ? netlink_add_rule(netlink, &rule) : netlink_delete_rule(netlink, &rule);
}

/* Packets that are marked for the proxy stay in the pod, whatever their destination. */
static struct error *route_replies(const struct rule_write *write, bool wanted)
{
    AUTO_NETLINK struct netlink *netlink = NULL;
    bool ipv6 = false;
    if (write->writer->settings->ipv6)
        TRY(check_ipv6(write->request.netns_fd, &ipv6));
    TRY(netlink_open(write->request.netns_fd, &netlink));
    if (wanted) /* A runtime may bring it up only after the plugins have run. */
        TRY(netlink_set_link_up(netlink, "lo"));
    TRY(route_family(netlink, AF_INET, wanted));
    return ipv6 ? route_family(netlink, AF_INET6, wanted) : NULL;
}

static void write_free(struct rule_write *write)
{
    if (write->job) {
        write->writer->running--;
        timer_start(write->writer->dispatch, 0);
    }
    list_remove(&write->link);
    free(write);
}

static void on_written(void *context, struct error *error)
{
    struct rule_write *write = context;
    if (!error && write->request.set == RULES_NONE)
        error = route_replies(write, false);
    nft_done_fn *done = write->request.done;
    void *done_context = write->request.context;
    write_free(write);
    done(done_context, error);
}

static void write_begin(struct rule_write *write)
{
    struct rule_writer *writer = write->writer;
    struct error *error = write->request.set == RULES_CAPTURE ? route_replies(write, true) : NULL;
    if (error) {
        on_written(write, error);
        return;
    }
    AUTO_BUFFER struct buffer script = {0};
    rules_write_pod(&script, write->request.set, writer->settings, &write->request.options);
    write->job = nft_start(writer->loop, write->request.netns_fd, buffer_slice(&script), on_written, write);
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
    list_append(request->urgent ? &writer->urgent : &writer->ordinary, &write->link);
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
