#include "cli/view/parts.h"

#include "base/fd.h"
#include "base/file.h"
#include "kube/api/forward/conversation.h"
#include "sandbox/channel.h"

enum { MAX_ASKED_AT_ONCE = 16, SANDBOX_SILENCE_LIMIT_S = 15, MAX_REFUSAL_SHOWN = 200 };

struct survey {
    struct cluster *cluster;
    const struct part_list *whom;
    const struct part_question *question;
    const char *request;
    size_t asked, answered;
};

struct errand {
    struct survey *survey;
    const struct part *part;
};

static void pass_on(const struct part_question *question, const struct part *part, const struct error *error,
                    const struct http_response *response)
{
    AUTO_ERROR struct error *failure = NULL;
    struct slice body = error ? (struct slice){0} : response->body, refusal = slice_trim(body);
    refusal = slice_take_at_most(&refusal, MAX_REFUSAL_SHOWN);
    if (error)
        failure = error_new(error->code == EPERM ? EPERM : EIO, "%s", error->text);
    else if (response->status != 200)
        failure = error_new(response->status == 400 ? EINVAL : EIO, "it answers %d to %s: %.*s", response->status,
                            question->path, SLICE_ARGS(refusal));
    failure = error_wrap(failure, "%s on %s", part->name, part->node);
    question->answered(question->context, part, failure, body);
}

static void ask_next(struct survey *survey);

static void on_answer(void *context, const struct error *error, const struct http_response *response)
{
    AUTO_FREE struct errand *errand = context;
    struct survey *survey = errand->survey;
    pass_on(survey->question, errand->part, error, response);
    if (++survey->answered == survey->whom->len)
        cluster_stop_waiting(survey->cluster);
    ask_next(survey);
}

static uint16_t port_for(const struct survey *survey, const struct part *part)
{
    return survey->question->port ? survey->question->port : part->port;
}

static void ask_next(struct survey *survey)
{
    while (survey->asked < survey->whom->len && survey->asked - survey->answered < MAX_ASKED_AT_ONCE) {
        const struct part *part = survey->whom->items[survey->asked++];
        const struct forward_request request = {part->namespace, part->name, port_for(survey, part),
                                                slice_of_text(survey->request)};
        cluster_forward(survey->cluster, &request, on_answer,
                        xmemdup(&(struct errand){survey, part}, sizeof(struct errand)));
    }
}

static struct error *ask_in_sandbox(const struct survey *survey, const struct part *part, struct buffer *bytes,
                                    struct http_response *ret)
{
    AUTO_CHANNEL_MESSAGE struct channel_message reply = {0};
    TRY(channel_call(json_pack("{ss ss}", "command", "socket", "name", part->name), &reply));
    struct ip_port server = ip_port_of(ip_addr_loopback(AF_INET), port_for(survey, part));
    union socket_address address;
    socklen_t address_len = ip_port_to_socket(&server, &address);
    const struct timeval limit = {.tv_sec = SANDBOX_SILENCE_LIMIT_S};
    int fd = reply.fd_count == 1 ? reply.fds[0] : -1;
    if (setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit)) < 0 ||
        connect(fd, &address.any, address_len) < 0)
        return error_from_errno(errno, "connect to port %u", server.port);
    TRY(file_write_fd(fd, "the request", slice_of_text(survey->request)));
    TRY(file_read_fd(fd, "the answer", FORWARD_MAX_ANSWER_BYTES, bytes));
    TRY(http_response_parse(buffer_slice(bytes), ret));
    return http_response_check_end(ret);
}

void parts_ask(const struct parts *parts, const struct part_list *whom, const struct part_question *question)
{
    AUTO_FREE char *request =
        xasprintf("%s %s HTTP/1.0\r\nHost: localhost\r\nContent-Length: 0\r\n\r\n", question->method, question->path);
    struct survey survey = {parts->site->cluster, whom, question, .request = request};
    if (survey.cluster && whom->len > 0) {
        ask_next(&survey);
        cluster_wait(survey.cluster);
        return;
    }
    VECTOR_FOR_EACH (part, whom) {
        AUTO_BUFFER struct buffer bytes = {0};
        struct http_response response = {0};
        AUTO_ERROR struct error *error = ask_in_sandbox(&survey, *part, &bytes, &response);
        pass_on(question, *part, error, &response);
    }
}

struct gathering {
    json_t *answers, *errors;
};

static void gather(void *context, const struct part *part, const struct error *error, struct slice body)
{
    struct gathering *gathering = context;
    json_t *answer = NULL;
    AUTO_ERROR struct error *unreadable = error ? NULL : error_wrap(json_parse(body, &answer), "%s", part->name);
    if (answer)
        json_object_set_new(gathering->answers, part->name, answer);
    else
        json_object_set_new(gathering->errors, part->name, json_printable((error ? error : unreadable)->text));
}

json_t *parts_gather(const struct parts *parts, const struct part_list *whom, const char *path, json_t *errors)
{
    struct gathering gathering = {must_allocate(json_object()), errors};
    parts_ask(parts, whom, &(struct part_question){"GET", path, .answered = gather, .context = &gathering});
    return gathering.answers;
}
