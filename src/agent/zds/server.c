#include "agent/zds/server.h"

#include "agent/packet_listener.h"
#include "agent/zds/connection.h"
#include "base/list.h"
#include "base/log.h"
#include "base/map.h"
#include "base/text.h"
#include "net/loop.h"

#include <unistd.h>

enum { MAX_CONNECTIONS = 16 }; /* An upgrade needs two. */

struct offer {
    char *uid;
    enum offer_state state;
    struct buffer add; /* The encoded request. */
    int netns_fd;
    uint64_t serial; /* Tells an answer to this offer from one to an earlier offer of the pod. */
    char *refusal;
};

/* A task names its pod; what is sent for it follows from the offer as it is when the task's turn comes. */
enum task_kind { TASK_SNAPSHOT_POD, TASK_SNAPSHOT_END, TASK_ADD, TASK_DELETE };

struct task {
    struct list link;
    enum task_kind kind;
    uint64_t serial; /* Of the offer that was sent, or zero if none was. */
    char uid[];
};

struct proxy {
    struct list link;
    struct zds_server *server;
    unsigned number;
    struct zds_connection *connection;
    struct timer *sender;
    bool greeted;
    struct list tasks;
    struct task *unanswered;
};

struct zds_server {
    struct event_base *loop;
    struct zds_options options;
    struct packet_listener *listener;
    struct map offers;
    struct list proxies; /* Oldest first. */
    size_t connection_count, greeted_count;
    unsigned last_number;
    uint64_t last_serial;
    struct timer *absence;
    bool proxies_given_up; /* None has been connected for the absence limit. */
};

static struct proxy *newest_proxy(const struct zds_server *server)
{
    struct proxy *newest = NULL;
    LIST_FOR_EACH (struct proxy, proxy, &server->proxies, link) {
        if (proxy->greeted)
            newest = proxy;
    }
    return newest;
}

static bool has_namespace(const struct offer *offer)
{
    return offer && (offer->state == OFFER_WAITING || offer->state == OFFER_SERVED || offer->state == OFFER_REFUSED);
}

static void offer_free(struct offer *offer)
{
    if (!offer)
        return;
    buffer_done(&offer->add);
    free(offer->refusal);
    free(offer->uid);
    free(offer);
}

static void enqueue(struct proxy *proxy, enum task_kind kind, const char *uid)
{
    size_t size = strlen(uid) + 1;
    struct task *task = xcalloc(1, sizeof(*task) + size);
    task->kind = kind;
    memcpy(task->uid, uid, size);
    list_append(&proxy->tasks, &task->link);
    timer_start(proxy->sender, 0);
}

static bool is_delete_of(const struct task *task, const char *uid)
{
    return task && task->kind == TASK_DELETE && text_equal(task->uid, uid);
}

static bool is_withdrawn(const struct zds_server *server, const struct offer *offer)
{
    if (offer->state != OFFER_WITHDRAWING || (server->greeted_count == 0 && !server->proxies_given_up))
        return false;
    LIST_FOR_EACH (struct proxy, proxy, &server->proxies, link) {
        if (is_delete_of(proxy->unanswered, offer->uid))
            return false;
        LIST_FOR_EACH (struct task, task, &proxy->tasks, link) {
            if (is_delete_of(task, offer->uid))
                return false;
        }
    }
    return true;
}

static void forget_if_withdrawn(struct zds_server *server, struct offer *offer)
{
    if (offer && is_withdrawn(server, offer))
        offer_free(map_remove_text(&server->offers, offer->uid));
}

static void forget_all_withdrawn(struct zds_server *server)
{
    AUTO_VECTOR VECTOR(struct offer *) all = {0};
    MAP_FOR_EACH (struct offer, offer, &server->offers)
        VECTOR_PUSH(&all, offer);
    VECTOR_FOR_EACH (offer, &all)
        forget_if_withdrawn(server, *offer);
    server->options.changed(server->options.context);
}

static void on_absence(void *context)
{
    struct zds_server *server = context;
    server->proxies_given_up = true;
    forget_all_withdrawn(server);
}

static void proxy_free(struct proxy *proxy)
{
    proxy->server->connection_count--;
    proxy->server->greeted_count -= proxy->greeted;
    list_remove(&proxy->link);
    LIST_FOR_EACH (struct task, task, &proxy->tasks, link)
        free(task);
    free(proxy->unanswered);
    timer_free(proxy->sender);
    zds_connection_free(proxy->connection);
    free(proxy);
}

/* The proxy before the newest has missed the pods that came meanwhile, and ignores those that it has. */
static void fall_back_on_older_proxy(struct zds_server *server)
{
    struct proxy *heir = newest_proxy(server);
    MAP_FOR_EACH (struct offer, offer, &server->offers) {
        if (!has_namespace(offer))
            continue;
        offer->state = OFFER_WAITING;
        if (heir)
            enqueue(heir, TASK_ADD, offer->uid);
    }
    if (!heir)
        timer_start(server->absence, server->options.absence_limit_ms);
}

/* `error` is NULL if the proxy hung up. */
static void disconnect(void *context, struct error *error)
{
    struct proxy *proxy = context;
    struct zds_server *server = proxy->server;
    if (!log_failure(LOG_LEVEL_WARN, "zds", error_wrap(error, "dropped proxy %u", proxy->number)) && proxy->greeted)
        log_info("zds", "proxy %u disconnected", proxy->number);
    bool was_newest = proxy == newest_proxy(server);
    proxy_free(proxy);
    if (was_newest)
        fall_back_on_older_proxy(server);
    forget_all_withdrawn(server);
}

/* Leaves `out` empty if the task has been overtaken. */
static void encode_task(const struct zds_server *server, struct task *task, struct buffer *out, int *ret_fd)
{
    const struct offer *offer = map_get_text(&server->offers, task->uid);
    if (task->kind == TASK_SNAPSHOT_END) {
        zds_encode_snapshot_end(out);
    } else if (task->kind == TASK_DELETE) {
        zds_encode_delete(out, task->uid);
    } else if (has_namespace(offer)) {
        buffer_add(out, buffer_slice(&offer->add));
        task->serial = offer->serial;
        *ret_fd = offer->netns_fd;
    } else if (task->kind == TASK_SNAPSHOT_POD && offer && offer->state == OFFER_KEPT) {
        zds_encode_keep(out, task->uid);
    }
}

static struct error *send_next(struct proxy *proxy)
{
    while (!proxy->unanswered && !list_is_empty(&proxy->tasks)) {
        AUTO_FREE struct task *task = CONTAINER_OF(list_pop(&proxy->tasks), struct task, link);
        AUTO_BUFFER struct buffer message = {0};
        int fd = -1;
        encode_task(proxy->server, task, &message, &fd);
        if (message.len == 0)
            continue;
        TRY(zds_connection_ask(proxy->connection, buffer_slice(&message), fd));
        proxy->unanswered = TAKE_PTR(task);
    }
    return NULL;
}

static void on_sender(void *context)
{
    struct error *error = send_next(context);
    if (error)
        disconnect(context, error);
}

static struct error *on_greeted(void *context, uint32_t version)
{
    struct proxy *proxy = context;
    struct zds_server *server = proxy->server;
    log_info("zds", "proxy %u connected, with protocol version %u", proxy->number, version);
    proxy->greeted = true;
    server->greeted_count++;
    server->proxies_given_up = false;
    timer_stop(server->absence);
    list_remove(&proxy->link);
    list_append(&server->proxies, &proxy->link);
    MAP_FOR_EACH (struct offer, offer, &server->offers)
        enqueue(proxy, TASK_SNAPSHOT_POD, offer->uid);
    enqueue(proxy, TASK_SNAPSHOT_END, "");
    /* The snapshot stops these too, but the answer to a delete says that they have stopped. */
    MAP_FOR_EACH (struct offer, offer, &server->offers) {
        if (offer->state == OFFER_WITHDRAWING)
            enqueue(proxy, TASK_DELETE, offer->uid);
    }
    server->options.changed(server->options.context);
    return send_next(proxy);
}

static struct error *on_answered(void *context, const char *refusal)
{
    struct proxy *proxy = context;
    struct zds_server *server = proxy->server;
    AUTO_FREE struct task *task = TAKE_PTR(proxy->unanswered);
    struct offer *offer = map_get_text(&server->offers, task->uid);
    if (task->serial == 0) {
        if (!text_is_empty(refusal))
            log_warn("zds", "proxy %u answered with an error: %s", proxy->number, refusal);
        forget_if_withdrawn(server, offer);
    } else if (has_namespace(offer) && offer->serial == task->serial && proxy == newest_proxy(server)) {
        offer->state = text_is_empty(refusal) ? OFFER_SERVED : OFFER_REFUSED;
        text_replace(&offer->refusal, refusal);
    }
    server->options.changed(server->options.context);
    return send_next(proxy);
}

static void on_accepted(void *context, int fd)
{
    static const struct zds_connection_handler handler = {on_greeted, on_answered, disconnect};
    struct zds_server *server = context;
    if (server->connection_count == MAX_CONNECTIONS) {
        log_warn("zds", "refused a proxy, because %d are connected", MAX_CONNECTIONS);
        close(fd);
        return;
    }
    struct proxy *proxy = NEW(struct proxy);
    *proxy = (struct proxy){
        .server = server,
        .number = ++server->last_number,
        .connection = zds_connection_new(server->loop, fd, server->options.answer_limit_ms, &handler, proxy),
        .sender = timer_new(server->loop, on_sender, proxy),
    };
    list_init(&proxy->tasks);
    list_append(&server->proxies, &proxy->link);
    server->connection_count++;
}

struct error *zds_server_open(struct event_base *loop, const struct zds_options *options, struct zds_server **ret)
{
    AUTO_FREE struct zds_server *server = NEW(struct zds_server);
    *server = (struct zds_server){.loop = loop, .options = *options};
    list_init(&server->proxies);
    TRY(packet_listener_open(loop, options->path, on_accepted, server, &server->listener));
    server->absence = timer_new(loop, on_absence, server);
    *ret = TAKE_PTR(server);
    return NULL;
}

void zds_server_start(struct zds_server *server)
{
    packet_listener_start(server->listener);
    timer_start(server->absence, server->options.absence_limit_ms);
}

void zds_server_free(struct zds_server *server)
{
    if (!server)
        return;
    packet_listener_free(server->listener);
    LIST_FOR_EACH (struct proxy, proxy, &server->proxies, link)
        proxy_free(proxy);
    MAP_FOR_EACH (struct offer, offer, &server->offers)
        offer_free(offer);
    map_done(&server->offers);
    timer_free(server->absence);
    free(server);
}

static struct offer *restate(struct zds_server *server, const char *uid, enum offer_state state)
{
    struct offer *offer = map_get_text(&server->offers, uid);
    if (!offer) {
        offer = NEW(struct offer);
        offer->uid = xstrdup(uid);
        map_put_text(&server->offers, offer->uid, offer);
    }
    offer->state = state;
    offer->serial = ++server->last_serial;
    offer->netns_fd = -1;
    buffer_done(&offer->add);
    return offer;
}

struct error *zds_server_offer(struct zds_server *server, const struct zds_pod *pod)
{
    AUTO_BUFFER struct buffer add = {0};
    zds_encode_add(&add, pod);
    if (add.len > ZDS_MAX_MESSAGE)
        return error_new(EMSGSIZE, "its names exceed the limit of %d bytes for a message to the proxy",
                         ZDS_MAX_MESSAGE);
    struct offer *offer = restate(server, pod->uid, OFFER_WAITING);
    buffer_add(&offer->add, buffer_slice(&add));
    offer->netns_fd = pod->netns_fd;
    struct proxy *proxy = newest_proxy(server);
    if (proxy)
        enqueue(proxy, TASK_ADD, pod->uid);
    return NULL;
}

void zds_server_keep(struct zds_server *server, const char *uid)
{
    restate(server, uid, OFFER_KEPT);
}

void zds_server_withdraw(struct zds_server *server, const char *uid)
{
    if (!offer_stands(zds_server_state(server, uid)))
        return;
    struct offer *offer = restate(server, uid, OFFER_WITHDRAWING);
    LIST_FOR_EACH (struct proxy, proxy, &server->proxies, link) {
        if (proxy->greeted)
            enqueue(proxy, TASK_DELETE, uid);
    }
    forget_if_withdrawn(server, offer);
}

enum offer_state zds_server_state(const struct zds_server *server, const char *uid)
{
    const struct offer *offer = map_get_text(&server->offers, uid);
    return offer ? offer->state : OFFER_NONE;
}

const char *zds_server_refusal(const struct zds_server *server, const char *uid)
{
    const struct offer *offer = map_get_text(&server->offers, uid);
    return offer && offer->state == OFFER_REFUSED ? offer->refusal : "";
}

size_t zds_server_count_proxies(const struct zds_server *server)
{
    return server->greeted_count;
}
