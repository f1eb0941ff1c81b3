#include "../unit.h"

#include "net/grpc/client.h"
#include "net/grpc/server.h"
#include "support.h"

enum { SERVER_LIMIT = 1000 };

struct end {
    struct grpc_call *call;
    struct buffer log; /* Each message and event, and a semicolon after it. */
    bool ended, opened;
    bool cancels_on_message;
};

struct scene {
    struct test_pair pair;
    struct end client, server;
};

static void on_message(void *context, struct slice message)
{
    struct end *end = context;
    buffer_printf(&end->log, "%.*s;", SLICE_ARGS(message));
    if (end->cancels_on_message)
        grpc_call_cancel(TAKE_PTR(end->call));
}

static void on_client_finished(void *context)
{
    buffer_add_text(&((struct end *)context)->log, "finished;");
}

static void on_end(void *context, const struct grpc_status *status)
{
    struct end *end = context;
    buffer_printf(&end->log, "%s %s;", grpc_code_name(status->code), status->message);
    end->call = NULL;
    end->ended = true;
    end->opened = status->opened;
}

static void on_reply(void *context, const struct grpc_status *status, struct slice reply)
{
    on_message(context, reply);
    on_end(context, status);
}

static const struct grpc_handler recorder = {on_message, NULL, on_client_finished, on_end};

static void on_call(void *context, struct grpc_call *call)
{
    ((struct end *)context)->call = call;
    grpc_call_attach(call, &recorder, context);
}

static void on_request(void *context, struct http2_stream *stream)
{
    struct scene *scene = context;
    if (text_equal(http2_stream_header(stream, ":path"), "/proxy.Error/Page")) {
        http2_stream_respond(stream, HTTP2_HEADERS({":status", "503"}), true);
        http2_stream_release(stream);
        return;
    }
    const struct grpc_method method = {"/test.Service/Method", SERVER_LIMIT, on_call, &scene->server};
    grpc_dispatch(scene->pair.loop, &method, 1, stream);
}

static const struct grpc_request usual = {.method = "/test.Service/Method"};

static void scene_start(struct scene *scene, const struct grpc_request *request)
{
    *scene = (struct scene){0};
    scene->pair = test_pair_new((struct http2_server_options){.on_request = on_request, .context = scene});
    if (request)
        scene->client.call = grpc_call_start(scene->pair.client, request, &recorder, &scene->client);
}

static void expect(struct scene *scene, const struct end *end, const char *log)
{
    RUN_UNTIL(scene->pair.loop, end->ended || end->log.len >= strlen(log));
    if (!slice_starts_with(buffer_slice(&end->log), log))
        fail_msg("expected \"%s\", got \"%s\"", log, buffer_text(&end->log));
}

static void scene_stop(struct scene *scene)
{
    grpc_call_cancel(scene->client.call);
    test_pair_done(&scene->pair);
    buffer_done(&scene->client.log);
    buffer_done(&scene->server.log);
}

TEST(test_messages_each_way_and_then_the_status)
{
    struct scene scene;
    scene_start(&scene, &usual);
    grpc_call_send(scene.client.call, SLICE_LITERAL("one"));
    grpc_call_send(scene.client.call, SLICE_LITERAL(""));
    grpc_call_close_send(scene.client.call);
    expect(&scene, &scene.server, "one;;finished;");
    AUTO(blob_unref) struct blob *piece = blob_new(SLICE_LITERAL("ab"));
    grpc_call_send_pieces(scene.server.call, (struct blob *[]){piece, piece}, 2);
    grpc_call_finish(scene.server.call, GRPC_NOT_FOUND, "100%\r\nü");
    expect(&scene, &scene.client, "abab;NOT_FOUND 100%\r\nü;");
    assert_true(scene.client.opened);
    scene_stop(&scene);
}

TEST(test_a_paused_client_gets_its_messages_before_the_status)
{
    struct scene scene;
    scene_start(&scene, &usual);
    grpc_call_set_paused(scene.client.call, true);
    RUN_UNTIL(scene.pair.loop, scene.server.call);
    grpc_call_send(scene.server.call, SLICE_LITERAL("late"));
    grpc_call_finish(scene.server.call, GRPC_OK, "");
    RUN_UNTIL(scene.pair.loop, !grpc_call_stream(scene.client.call));
    grpc_call_set_paused(scene.client.call, false);
    assert_int_equal(scene.client.log.len, 0);
    expect(&scene, &scene.client, "late;OK ;");
    scene_stop(&scene);
}

TEST(test_nothing_follows_a_cancel_from_a_callback)
{
    struct scene scene;
    scene_start(&scene, &usual);
    scene.server.cancels_on_message = true;
    grpc_call_send(scene.client.call, SLICE_LITERAL("one"));
    grpc_call_send(scene.client.call, SLICE_LITERAL("two"));
    expect(&scene, &scene.client, "CANCELLED");
    assert_string_equal(buffer_text(&scene.server.log), "one;");
    scene_stop(&scene);
}

TEST(test_a_message_over_the_limit_ends_both_sides)
{
    struct scene scene;
    scene_start(&scene, &usual);
    static const uint8_t big[SERVER_LIMIT + 1];
    grpc_call_send(scene.client.call, slice_of(big, SERVER_LIMIT));
    grpc_call_send(scene.client.call, slice_of(big, sizeof(big)));
    expect(&scene, &scene.server, ";RESOURCE_EXHAUSTED");
    expect(&scene, &scene.client, "RESOURCE_EXHAUSTED a message of 1001 bytes is over the limit of 1000;");
    scene_stop(&scene);
}

TEST(test_calls_that_get_no_answer)
{
    static const struct {
        struct grpc_request request;
        const char *log;
    } cases[] = {
        {{.method = "/test.Service/Other"}, "UNIMPLEMENTED"},
        {{.method = "/proxy.Error/Page"}, "UNAVAILABLE the server answered with HTTP status 503"},
        {{.method = "/test.Service/Method", .timeout_ms = 20}, "DEADLINE_EXCEEDED"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct scene scene;
        scene_start(&scene, &cases[i].request);
        expect(&scene, &scene.client, cases[i].log);
        scene_stop(&scene);
    }
}

TEST(test_a_call_to_a_server_that_is_down_never_opens)
{
    struct scene scene;
    scene_start(&scene, &usual);
    http2_server_free(TAKE_PTR(scene.pair.server));
    expect(&scene, &scene.client, "UNAVAILABLE connect to 127.0.0.1");
    assert_false(scene.client.opened);
    scene_stop(&scene);
}

TEST(test_a_unary_call_takes_exactly_one_reply)
{
    static const char *const logs[] = {";INTERNAL", "reply;OK ;", ";INTERNAL"};
    for (size_t replies = 0; replies < ARRAY_LEN(logs); replies++) {
        struct scene scene;
        scene_start(&scene, NULL);
        scene.client.call = grpc_call_unary(scene.pair.client, &usual, SLICE_LITERAL("ask"), on_reply, &scene.client);
        expect(&scene, &scene.server, "ask;finished;");
        for (size_t i = 0; i < replies; i++)
            grpc_call_send(scene.server.call, SLICE_LITERAL("reply"));
        grpc_call_finish(scene.server.call, GRPC_OK, "");
        expect(&scene, &scene.client, logs[replies]);
        scene_stop(&scene);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_messages_each_way_and_then_the_status),
        cmocka_unit_test(test_a_paused_client_gets_its_messages_before_the_status),
        cmocka_unit_test(test_nothing_follows_a_cancel_from_a_callback),
        cmocka_unit_test(test_a_message_over_the_limit_ends_both_sides),
        cmocka_unit_test(test_calls_that_get_no_answer),
        cmocka_unit_test(test_a_call_to_a_server_that_is_down_never_opens),
        cmocka_unit_test(test_a_unary_call_takes_exactly_one_reply),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
