#include "agent/zds_server.h"

#include "agent/packet_listener.h"
#include "base/fd.h"
#include "base/list.h"
#include "base/log.h"
#include "base/map.h"
#include "base/message.h"
#include "base/text.h"
#include "net/kernel/unix_socket.h"
#include "net/loop.h"
#include "proto/zds.pb-c.h"

enum {
    MAX_MESSAGE = 1024,   /* The protocol's limit, both ways. */
    MAX_CONNECTIONS = 16, /* An upgrade needs two. */
};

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
    uint64_t serial; /* Of the offer that was sent. */
    char uid[];
};

struct proxy {
    struct list link;
    struct zds_server *server;
    unsigned number;
    int fd;
    struct event *readable;
    struct timer *deadline;
    struct timer *sender;
    bool greeted;
    struct list tasks;
    struct task *unanswered; /* Answers carry no ID, so there is one request at a time. */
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
    timer_free(proxy->deadline);
    event_free(proxy->readable);
    close_fd(&proxy->fd);
    free(proxy);
}

/* `error` is NULL if the proxy hung up. */
static void disconnect(struct proxy *proxy, struct error *error)
{
    struct zds_server *server = proxy->server;
    if (!log_failure(LOG_LEVEL_WARN, "zds", error_wrap(error, "dropped proxy %u", proxy->number)) && proxy->greeted)
        log_info("zds", "proxy %u disconnected", proxy->number);
    bool was_newest = proxy == newest_proxy(server);
    proxy_free(proxy);
    if (was_newest) {
        /* The one before it has missed the pods that came meanwhile, and ignores those that it has. */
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
    forget_all_withdrawn(server);
}

static void encode(const Zds__Request *request, struct buffer *out)
{
    message_add_packed(out, &request->base);
}

/* Leaves `out` empty if the task has been overtaken. */
static void encode_task(const struct zds_server *server, struct task *task, struct buffer *out, int *ret_fd)
{
    const struct offer *offer = map_get_text(&server->offers, task->uid);
    Zds__Request request = ZDS__REQUEST__INIT;
    Zds__SnapshotSent end = ZDS__SNAPSHOT_SENT__INIT;
    Zds__Delete delete = ZDS__DELETE__INIT;
    Zds__Keep keep = ZDS__KEEP__INIT;
    delete.uid = keep.uid = task->uid;
    if (task->kind == TASK_SNAPSHOT_END) {
        request.payload_case = ZDS__REQUEST__PAYLOAD_SNAPSHOT_SENT;
        request.snapshot_sent = &end;
    } else if (task->kind == TASK_DELETE) {
        request.payload_case = ZDS__REQUEST__PAYLOAD_DEL;
        request.del = &delete;
    } else if (has_namespace(offer)) {
        buffer_add(out, buffer_slice(&offer->add));
        task->serial = offer->serial;
        *ret_fd = offer->netns_fd;
    } else if (task->kind == TASK_SNAPSHOT_POD && offer && offer->state == OFFER_KEPT) {
        request.payload_case = ZDS__REQUEST__PAYLOAD_KEEP;
        request.keep = &keep;
    }
    if (request.payload_case != ZDS__REQUEST__PAYLOAD__NOT_SET)
        encode(&request, out);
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
        /* With one request at a time, a socket that is full belongs to a proxy that answers without reading. */
        TRY(unix_socket_send(proxy->fd, buffer_slice(&message), &fd, fd >= 0));
        proxy->unanswered = TAKE_PTR(task);
        timer_start(proxy->deadline, proxy->server->options.answer_limit_ms);
    }
    return NULL;
}

static void on_sender(void *context)
{
    struct error *error = send_next(context);
    if (error)
        disconnect(context, error);
}

static struct error *take_hello(struct proxy *proxy, struct slice message)
{
    struct zds_server *server = proxy->server;
    Zds__Hello *hello = zds__hello__unpack(NULL, message.len, message.data);
    if (!hello)
        return error_new(EPROTO, "its first message is not a hello");
    log_info("zds", "proxy %u connected, with protocol version %u", proxy->number, hello->version);
    zds__hello__free_unpacked(hello, NULL);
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
    return NULL;
}

static void note_answer(struct proxy *proxy, const struct task *task, const char *refusal)
{
    struct zds_server *server = proxy->server;
    struct offer *offer = map_get_text(&server->offers, task->uid);
    if (task->serial == 0) {
        if (!text_is_empty(refusal))
            log_warn("zds", "proxy %u answered with an error: %s", proxy->number, refusal);
        forget_if_withdrawn(server, offer);
    } else if (has_namespace(offer) && offer->serial == task->serial && proxy == newest_proxy(server)) {
        offer->state = text_is_empty(refusal) ? OFFER_SERVED : OFFER_REFUSED;
        free(offer->refusal);
        offer->refusal = xstrdup(refusal);
    }
}

static struct error *take_answer(struct proxy *proxy, struct slice message)
{
    if (!proxy->unanswered)
        return error_new(EPROTO, "it sent a message that was not asked for");
    Zds__Response *response = zds__response__unpack(NULL, message.len, message.data);
    bool is_answer = response && response->ack;
    if (is_answer) {
        AUTO_FREE struct task *task = TAKE_PTR(proxy->unanswered);
        note_answer(proxy, task, response->ack->error);
    }
    if (response)
        zds__response__free_unpacked(response, NULL);
    return is_answer ? NULL : error_new(EPROTO, "its answer cannot be read");
}

static void on_readable(evutil_socket_t fd, short what UNUSED, void *context)
{
    struct proxy *proxy = context;
    uint8_t data[MAX_MESSAGE];
    struct unix_message message = {.data = data, .capacity = sizeof(data)};
    struct error *error = unix_socket_receive(fd, &message);
    if (error && error->code == EAGAIN) {
        error_free(error);
        return;
    }
    if (!error && message.len > 0) {
        timer_stop(proxy->deadline);
        error = (proxy->greeted ? take_answer : take_hello)(proxy, slice_of(data, message.len));
    }
    if (!error && message.len > 0)
        error = send_next(proxy);
    if (error || message.len == 0)
        disconnect(proxy, error);
    else
        proxy->server->options.changed(proxy->server->options.context);
}

/* A late answer would be taken for that of the next request, so the connection cannot go on. */
static void on_deadline(void *context)
{
    struct proxy *proxy = context;
    disconnect(proxy, error_new(ETIMEDOUT, "it was silent for %d ms", (int)proxy->server->options.answer_limit_ms));
}

static void on_accepted(void *context, int fd)
{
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
        .fd = fd,
        .readable = must_allocate(event_new(server->loop, fd, EV_READ | EV_PERSIST, on_readable, proxy)),
        .deadline = timer_new(server->loop, on_deadline, proxy),
        .sender = timer_new(server->loop, on_sender, proxy),
    };
    list_init(&proxy->tasks);
    list_append(&server->proxies, &proxy->link);
    server->connection_count++;
    event_add(proxy->readable, NULL);
    timer_start(proxy->deadline, server->options.answer_limit_ms);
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
    Zds__PodInfo info = ZDS__POD_INFO__INIT;
    info.name = (char *)pod->name;
    info.namespace_ = (char *)pod->namespace;
    info.service_account = (char *)pod->service_account;
    Zds__Add add = ZDS__ADD__INIT;
    add.uid = (char *)pod->uid;
    add.info = &info;
    Zds__Request request = ZDS__REQUEST__INIT;
    request.payload_case = ZDS__REQUEST__PAYLOAD_ADD;
    request.add = &add;
    if (zds__request__get_packed_size(&request) > MAX_MESSAGE)
        return error_new(EMSGSIZE, "its names exceed the limit of %d bytes for a message to the proxy", MAX_MESSAGE);
    struct offer *offer = restate(server, pod->uid, OFFER_WAITING);
    encode(&request, &offer->add);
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
    enum offer_state state = zds_server_state(server, uid);
    if (state == OFFER_NONE || state == OFFER_WITHDRAWING)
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
