#include "../unit.h"

#include "base/fd.h"
#include "net/tls/dial.h"
#include "support.h"

/* One end of a stream, and all that has happened to it. */
struct end {
    struct http2_stream *stream;
    int status;
    struct buffer data;
    bool peer_finished, drained, closed;
    int error_code;
    char error_text[256];
    struct http2_client **client_to_free; /* On the first data. */
};

static void on_response(void *context, int status)
{
    ((struct end *)context)->status = status;
}

static void on_data(void *context, struct slice data)
{
    struct end *end = context;
    buffer_add(&end->data, data);
    if (end->client_to_free) {
        http2_stream_release(TAKE_PTR(end->stream));
        http2_client_free(TAKE_PTR(*end->client_to_free));
    }
}

static void on_peer_finished(void *context)
{
    ((struct end *)context)->peer_finished = true;
}

static void on_drained(void *context)
{
    ((struct end *)context)->drained = true;
}

static void on_closed(void *context, const struct error *error)
{
    struct end *end = context;
    assert_false(end->closed);
    end->closed = true;
    end->stream = NULL;
    end->error_code = error ? error->code : 0;
    snprintf(end->error_text, sizeof(end->error_text), "%s", error ? error->text : "");
}

static const struct http2_stream_handler recorder = {on_response, on_data, on_peer_finished, on_drained, on_closed};

struct scene {
    struct test_pair pair;
    struct end asked[3], served[3];
    size_t asked_count, served_count;
};

static void on_request(void *context, struct http2_stream *stream)
{
    struct scene *scene = context;
    struct end *end = &scene->served[scene->served_count++];
    end->stream = stream;
    http2_stream_attach(stream, &recorder, end);
}

static void scene_start(struct scene *scene, struct http2_server_limits limits)
{
    *scene = (struct scene){0};
    scene->pair = test_pair_new((struct http2_server_options){NULL, limits, on_request, scene, false});
}

static void scene_stop(struct scene *scene)
{
    for (size_t i = 0; i < ARRAY_LEN(scene->asked); i++)
        http2_stream_release(scene->asked[i].stream);
    test_pair_done(&scene->pair);
    for (size_t i = 0; i < ARRAY_LEN(scene->asked); i++) {
        assert_null(scene->served[i].stream);
        buffer_done(&scene->asked[i].data);
        buffer_done(&scene->served[i].data);
    }
}

static struct end *ask_with(struct scene *scene, const char *header_value)
{
    struct end *end = &scene->asked[scene->asked_count++];
    const struct http2_request request = {"POST", "/path", HTTP2_HEADERS({"X-Test", header_value}), true};
    end->stream = http2_client_request(scene->pair.client, &request, &recorder, end);
    return end;
}

/* Returns the server's end. */
static struct end *open_stream(struct scene *scene)
{
    size_t index = scene->served_count;
    ask_with(scene, "value");
    RUN_UNTIL(scene->pair.loop, scene->served_count > index);
    http2_stream_respond(scene->served[index].stream, HTTP2_HEADERS({":status", "201"}), false);
    return &scene->served[index];
}

static void send_text(struct end *end, const char *text)
{
    AUTO(blob_unref) struct blob *blob = blob_new(slice_of_text(text));
    http2_stream_send(end->stream, blob);
}

TEST(test_an_exchange_with_bodies_and_trailers)
{
    struct scene scene;
    scene_start(&scene, (struct http2_server_limits){0});
    struct end *server = open_stream(&scene), *client = &scene.asked[0];
    assert_string_equal(http2_stream_header(server->stream, "x-test"), "value");
    assert_string_equal(http2_stream_header(server->stream, ":path"), "/path");
    send_text(client, "ques");
    send_text(client, "tion");
    http2_stream_finish(client->stream, HTTP2_HEADERS({"last", "word"}));
    RUN_UNTIL(scene.pair.loop, server->peer_finished);
    assert_string_equal(buffer_text(&server->data), "question");
    assert_string_equal(http2_stream_header(server->stream, "last"), "word");
    send_text(server, "answer");
    http2_stream_finish(server->stream, (struct http2_headers){0});
    http2_stream_release(TAKE_PTR(server->stream));
    RUN_UNTIL(scene.pair.loop, client->closed);
    assert_int_equal(client->status, 201);
    assert_int_equal(client->error_code, 0);
    assert_string_equal(buffer_text(&client->data), "answer");
    scene_stop(&scene);
}

TEST(test_a_paused_reader_holds_back_its_own_stream_only)
{
    struct scene scene;
    scene_start(&scene, (struct http2_server_limits){0});
    struct end *stalled = open_stream(&scene), *busy = open_stream(&scene);
    http2_stream_set_paused(stalled->stream, true);
    AUTO_BUFFER struct buffer expected = {0};
    for (unsigned i = 0; expected.len < 2 * MIB; i++) {
        AUTO_FREE char *piece = xasprintf("%0*u", 1 + (int)(i % 5000), i);
        buffer_add_text(&expected, piece);
        send_text(&scene.asked[0], piece);
        send_text(&scene.asked[1], piece);
    }
    RUN_UNTIL(scene.pair.loop, busy->data.len == expected.len);
    assert_in_range(stalled->data.len, 1, 128 * KIB);
    assert_int_equal(http2_stream_queued_bytes(scene.asked[0].stream), expected.len - stalled->data.len);
    assert_false(scene.asked[0].drained);
    http2_stream_set_paused(stalled->stream, false);
    RUN_UNTIL(scene.pair.loop, stalled->data.len == expected.len && scene.asked[0].drained);
    assert_true(slice_equal(buffer_slice(&stalled->data), buffer_slice(&expected)));
    assert_int_equal(http2_server_counters(scene.pair.server).open_connections, 1);
    scene_stop(&scene);
}

TEST(test_a_release_cancels_one_stream_and_a_lost_server_ends_all)
{
    struct scene scene;
    scene_start(&scene, (struct http2_server_limits){0});
    struct end *unsent = ask_with(&scene, "released before it is sent");
    http2_stream_release(TAKE_PTR(unsent->stream));
    struct end *first = open_stream(&scene), *second = open_stream(&scene);
    assert_string_equal(http2_stream_header(first->stream, "x-test"), "value");
    http2_stream_release(TAKE_PTR(scene.asked[1].stream));
    RUN_UNTIL(scene.pair.loop, first->closed);
    assert_int_equal(first->error_code, ECANCELED);
    assert_false(second->closed);
    http2_server_free(TAKE_PTR(scene.pair.server));
    assert_true(second->closed);
    RUN_UNTIL(scene.pair.loop, scene.asked[2].closed);
    assert_int_equal(scene.asked[2].error_code, ECONNRESET);
    scene_stop(&scene);
}

TEST(test_a_callback_may_free_its_client)
{
    struct scene scene;
    scene_start(&scene, (struct http2_server_limits){0});
    struct end *server = open_stream(&scene);
    scene.asked[0].client_to_free = &scene.pair.client;
    send_text(server, "bye");
    http2_stream_finish(server->stream, (struct http2_headers){0});
    RUN_UNTIL(scene.pair.loop, server->closed);
    assert_null(scene.pair.client);
    assert_false(scene.asked[0].peer_finished);
    scene_stop(&scene);
}

TEST(test_a_retired_connection_finishes_its_streams)
{
    struct scene scene;
    scene_start(&scene, (struct http2_server_limits){0});
    struct end *old = open_stream(&scene);
    http2_client_retire_connection(scene.pair.client);
    open_stream(&scene);
    assert_int_equal(http2_server_counters(scene.pair.server).open_connections, 2);
    send_text(old, "still here");
    RUN_UNTIL(scene.pair.loop, scene.asked[0].data.len > 0);
    http2_stream_release(TAKE_PTR(scene.asked[0].stream));
    RUN_UNTIL(scene.pair.loop, http2_server_counters(scene.pair.server).open_connections == 1);
    scene_stop(&scene);
}

static void expect_failure_to_connect(struct scene *scene, struct http2_client_options options, const char *cause)
{
    http2_client_free(scene->pair.client);
    scene->pair.client = http2_client_new(scene->pair.loop, &options);
    scene->asked_count = 0;
    scene->asked[0] = (struct end){0};
    struct end *client = ask_with(scene, "value");
    assert_false(client->closed);
    RUN_UNTIL(scene->pair.loop, client->closed);
    if (!strstr(client->error_text, cause))
        fail_msg("expected \"%s\" in \"%s\"", cause, client->error_text);
}

TEST(test_failures_to_connect_name_their_cause)
{
    struct scene scene;
    scene_start(&scene, (struct http2_server_limits){0});
    struct test_pki other = test_pki_new();
    const char *host = "127.0.0.1", *roots = scene.pair.pki.root_pem;
    uint16_t port = scene.pair.port, silent_port;
    int silent = listen_on_loopback(&silent_port);
    expect_failure_to_connect(&scene, (struct http2_client_options){host, port, "other", .roots_pem = roots},
                              "hostname mismatch");
    expect_failure_to_connect(&scene, (struct http2_client_options){host, port, "127.0.0.2", .roots_pem = roots},
                              "IP address mismatch");
    expect_failure_to_connect(&scene, (struct http2_client_options){host, port, .roots_pem = other.root_pem},
                              "peer's certificate");
    expect_failure_to_connect(&scene, (struct http2_client_options){host, port, .roots_file = "/missing/roots"},
                              "/missing/roots");
    expect_failure_to_connect(
        &scene, (struct http2_client_options){host, silent_port, .roots_pem = roots, .connect_timeout_ms = 20},
        "timed out");
    close_fd(&silent);
    expect_failure_to_connect(&scene, (struct http2_client_options){host, silent_port, .roots_pem = roots},
                              "Connection refused");
    assert_int_equal(scene.served_count, 0);
    test_pki_done(&other);
    scene_stop(&scene);
}

TEST(test_at_the_limit_an_idle_connection_makes_room_and_a_busy_one_does_not)
{
    struct scene scene;
    scene_start(&scene, (struct http2_server_limits){.max_connections = 1});
    AUTO_BUFFER struct buffer ignored = {0};
    AUTO_CLOSE int early = connect_to_loopback(scene.pair.port);
    struct end *server = open_stream(&scene);
    RUN_UNTIL(scene.pair.loop, read_available(early, &ignored));
    AUTO_CLOSE int late = connect_to_loopback(scene.pair.port);
    RUN_UNTIL(scene.pair.loop, read_available(late, &ignored));
    assert_false(server->closed);
    assert_int_equal(http2_server_counters(scene.pair.server).shed_connections, 2);
    scene_stop(&scene);
}

TEST(test_a_handshake_that_never_comes_is_ended)
{
    struct scene scene;
    scene_start(&scene, (struct http2_server_limits){.handshake_timeout_ms = 10});
    AUTO_BUFFER struct buffer ignored = {0};
    AUTO_CLOSE int fd = connect_to_loopback(scene.pair.port);
    RUN_UNTIL(scene.pair.loop, read_available(fd, &ignored));
    assert_int_equal(http2_server_counters(scene.pair.server).failed_handshakes, 1);
    scene_stop(&scene);
}

static void take_tls(void *context, const struct error *error UNUSED, SSL *tls)
{
    *(SSL **)context = tls;
}

static void write_record(SSL *tls, struct slice bytes)
{
    assert_int_equal(SSL_write(tls, bytes.data, (int)bytes.len), bytes.len);
}

static SSL *connect_and_send_preface(struct scene *scene)
{
    SSL *tls = NULL;
    const struct tls_target target = {"127.0.0.1", scene->pair.port, .roots_pem = scene->pair.pki.root_pem,
                                      .timeout_ms = 30000};
    assert_non_null(tls_dial_start(scene->pair.loop, &target, take_tls, (void *)&tls));
    RUN_UNTIL(scene->pair.loop, tls);
    write_record(tls, SLICE_LITERAL("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"));
    return tls;
}

TEST(test_a_burst_of_records_is_read_to_its_end_through_a_change_of_keys)
{
    struct scene scene;
    scene_start(&scene, (struct http2_server_limits){.ping_after_ms = 3600000});
    SSL *tls = connect_and_send_preface(&scene);
    write_record(tls, SLICE_LITERAL("\0\0\6\1\4\0\0\0\1\x83\x87\x84\1\1a")); /* POST https://a/ */
    const size_t count = 100;
    for (size_t i = 0; i < count; i++) {
        if (i == 3)
            assert_int_equal(SSL_key_update(tls, SSL_KEY_UPDATE_NOT_REQUESTED), 1);
        write_record(tls, SLICE_LITERAL("\0\0\1\0\0\0\0\0\1x"));
    }
    RUN_UNTIL(scene.pair.loop, scene.served[0].data.len == count);
    SSL_free(tls);
    scene_stop(&scene);
}

/* Sends `frames`, and then waits in silence for the server to hang up. */
static void expect_hang_up(struct http2_server_limits limits, struct slice frames)
{
    struct scene scene;
    scene_start(&scene, limits);
    SSL *tls = connect_and_send_preface(&scene);
    if (frames.len > 0)
        write_record(tls, frames);
    AUTO_BUFFER struct buffer bytes = {0};
    RUN_UNTIL(scene.pair.loop, read_available(SSL_get_fd(tls), &bytes));
    assert_int_equal(scene.served_count, 0);
    SSL_free(tls);
    scene_stop(&scene);
}

TEST(test_silence_idleness_and_an_endless_header_block_end_a_connection)
{
    expect_hang_up((struct http2_server_limits){.ping_after_ms = 15, .idle_timeout_ms = 3600000}, (struct slice){0});
    expect_hang_up((struct http2_server_limits){.ping_after_ms = 3600000, .idle_timeout_ms = 15}, (struct slice){0});
    expect_hang_up((struct http2_server_limits){.ping_after_ms = 3600000, .handshake_timeout_ms = 1000},
                   SLICE_LITERAL("\0\0\1\1\0\0\0\0\1\x83"));
}

TEST(test_headers_from_configuration_are_checked)
{
    assert_ok(http2_header_check(&(struct http2_header){"X-Name", "a value"}));
    assert_fails(http2_header_check(&(struct http2_header){":path", "/"}), "not a header name");
    assert_fails(http2_header_check(&(struct http2_header){"", "/"}), "not a header name");
    assert_fails(http2_header_check(&(struct http2_header){"a", "token\n"}), "control character");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_an_exchange_with_bodies_and_trailers),
        cmocka_unit_test(test_a_paused_reader_holds_back_its_own_stream_only),
        cmocka_unit_test(test_a_release_cancels_one_stream_and_a_lost_server_ends_all),
        cmocka_unit_test(test_a_callback_may_free_its_client),
        cmocka_unit_test(test_a_retired_connection_finishes_its_streams),
        cmocka_unit_test(test_failures_to_connect_name_their_cause),
        cmocka_unit_test(test_at_the_limit_an_idle_connection_makes_room_and_a_busy_one_does_not),
        cmocka_unit_test(test_a_handshake_that_never_comes_is_ended),
        cmocka_unit_test(test_a_burst_of_records_is_read_to_its_end_through_a_change_of_keys),
        cmocka_unit_test(test_silence_idleness_and_an_endless_header_block_end_a_connection),
        cmocka_unit_test(test_headers_from_configuration_are_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
