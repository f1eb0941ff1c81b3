#include "../unit.h"

#include "base/fd.h"
#include "base/file.h"
#include "net/http_server.h"
#include "support.h"

#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/syscall.h>

struct site {
    struct event_base *loop;
    struct http_server *server;
    uint16_t port;
    struct http_request *held;
};

static void echo(void *context UNUSED, struct http_request *request)
{
    const char *value = http_request_query(request, "q");
    http_reply_text(request, 200, "q=[%s] body=[%.*s]", value ? value : "absent",
                    SLICE_ARGS(http_request_body(request)));
}

static void hold(void *context, struct http_request *request)
{
    ((struct site *)context)->held = request;
}

static void site_start(struct site *site)
{
    static const struct http_route routes[] = {
        {"/echo", HTTP_METHOD_GET | HTTP_METHOD_POST, echo},
        {"/hold", HTTP_METHOD_GET, hold},
    };
    *site = (struct site){.loop = loop_new()};
    site->server =
        http_server_new(site->loop, &(struct http_server_options){routes, ARRAY_LEN(routes), site, 16, false});
    http_server_adopt(site->server, listen_on_loopback(&site->port));
}

static void site_stop(struct site *site)
{
    http_server_free(site->server);
    loop_free(site->loop);
}

static int send_request(const struct site *site, const char *request)
{
    int fd = connect_to_loopback(site->port);
    assert_ok(file_write_fd(fd, "the server", slice_of_text(request)));
    return fd;
}

static void expect_reply(const struct site *site, int fd, const char *status, const char *ending)
{
    AUTO_BUFFER struct buffer reply = {0};
    RUN_UNTIL(site->loop, read_available(fd, &reply));
    close_fd(&fd);
    if (!strstr(buffer_text(&reply), status) || !slice_ends_with(buffer_slice(&reply), ending))
        fail_msg("expected %s and \"%s\" in: %s", status, ending, buffer_text(&reply));
}

TEST(test_requests)
{
    static const struct {
        const char *request, *status, *ending;
    } cases[] = {
        {"GET /echo HTTP/1.1\r\n\r\n", " 200 ", "q=[absent] body=[]"},
        {"GET /echo?qq=1&q HTTP/1.0\r\n\r\n", " 200 ", "q=[] body=[]"},
        {"GET /echo?&q=a%20b=c HTTP/1.1\r\n\r\n", " 200 ", "q=[a b=c] body=[]"},
        {"HEAD /echo HTTP/1.1\r\n\r\n", " 200 ", "\r\n\r\n"},
        {"POST /echo HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi", " 200 ", "body=[hi]"},
        {"POST /echo HTTP/1.1\r\nContent-Length: 17\r\n\r\n", " 413 ", ""},
        {"DELETE /hold HTTP/1.1\r\n\r\n", " 405 ", "GET, HEAD\n"},
        {"GET /other HTTP/1.1\r\n\r\n", " 404 ", ""},
        {"nonsense\r\n\r\n", " 400 ", ""},
    };
    struct site site;
    site_start(&site);
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        expect_reply(&site, send_request(&site, cases[i].request), cases[i].status, cases[i].ending);
    site_stop(&site);
}

TEST(test_a_reply_may_come_after_the_client_has_gone)
{
    struct site site;
    site_start(&site);
    int fd = send_request(&site, "GET /hold HTTP/1.1\r\n\r\n");
    RUN_UNTIL(site.loop, site.held);
    close_fd(&fd);
    expect_reply(&site, send_request(&site, "GET /echo HTTP/1.1\r\n\r\n"), " 200 ", "");
    http_reply_text(site.held, 200, "late");
    expect_reply(&site, send_request(&site, "GET /echo HTTP/1.1\r\n\r\n"), " 200 ", "");
    site_stop(&site);
}

TEST(test_idle_clients_make_room_and_working_ones_stay)
{
    struct site site;
    site_start(&site);
    int working = send_request(&site, "GET /hold HTTP/1.1\r\n\r\n"), idle[300];
    RUN_UNTIL(site.loop, site.held);
    for (size_t i = 0; i < ARRAY_LEN(idle); i++) {
        idle[i] = send_request(&site, "GET /ec");
        event_base_loop(site.loop, EVLOOP_NONBLOCK);
    }
    expect_reply(&site, send_request(&site, "GET /echo HTTP/1.1\r\n\r\n"), " 200 ", "");
    AUTO_BUFFER struct buffer ignored = {0};
    assert_true(read_available(idle[0], &ignored));
    http_reply_text(site.held, 200, "done");
    expect_reply(&site, working, " 200 ", "done");
    site_stop(&site);
    for (size_t i = 0; i < ARRAY_LEN(idle); i++)
        close_fd(&idle[i]);
}

TEST(test_connections_are_shed_while_descriptors_are_out)
{
    struct site site;
    site_start(&site);
    AUTO_CLOSE int fd = connect_to_loopback(site.port);
    int lowest_free = dup(fd);
    close(lowest_free);
    struct rlimit usual;
    getrlimit(RLIMIT_NOFILE, &usual);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)lowest_free, usual.rlim_max}), 0);
    event_base_loop(site.loop, EVLOOP_ONCE);
    setrlimit(RLIMIT_NOFILE, &usual);
    AUTO_BUFFER struct buffer reply = {0};
    assert_true(read_available(fd, &reply));
    expect_reply(&site, send_request(&site, "GET /echo HTTP/1.1\r\n\r\n"), " 200 ", "");
    site_stop(&site);
}

static bool epoll_is_full;

/* Stands in front of the C library's, for libevent. */
int epoll_ctl(int epfd, int op, int fd, struct epoll_event *event)
{
    if (!epoll_is_full || op != EPOLL_CTL_ADD)
        return (int)syscall(SYS_epoll_ctl, epfd, op, fd, event);
    errno = ENOSPC;
    return -1;
}

TEST(test_a_connection_that_cannot_be_watched_is_dropped)
{
    struct site site;
    site_start(&site);
    AUTO_CLOSE int fd = connect_to_loopback(site.port);
    AUTO_BUFFER struct buffer reply = {0};
    epoll_is_full = true;
    RUN_UNTIL(site.loop, read_available(fd, &reply));
    epoll_is_full = false;
    expect_reply(&site, send_request(&site, "GET /echo HTTP/1.1\r\n\r\n"), " 200 ", "");
    site_stop(&site);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_requests),
        cmocka_unit_test(test_a_reply_may_come_after_the_client_has_gone),
        cmocka_unit_test(test_idle_clients_make_room_and_working_ones_stay),
        cmocka_unit_test(test_connections_are_shed_while_descriptors_are_out),
        cmocka_unit_test(test_a_connection_that_cannot_be_watched_is_dropped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
