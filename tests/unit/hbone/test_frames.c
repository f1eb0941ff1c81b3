/* Frames that no well-behaved peer sends. */
#include "../unit.h"
#include "base/random.h"
#include "rig.h"

#define CONNECT                                                                                                        \
    "\x02\x07"                                                                                                         \
    "CONNECT"                                                                                                          \
    "\x01\x03"                                                                                                         \
    "a:1"
#define STATUS_200 "\x88"
#define FRAME(kind, bits, id, bytes)                                                                                   \
    {                                                                                                                  \
        {.type = (kind), .flags = (bits), .stream_id = (id)}, bytes, sizeof(bytes) - 1                                 \
    }
#define BLOCK(id, bytes) FRAME(H2_HEADERS, H2_FLAG_END_HEADERS, id, bytes)

struct test_frame {
    struct h2_frame header;
    const char *payload;
    size_t len;
};

static void feed(struct rig *rig, struct test_frame frame)
{
    AUTO_BUFFER struct buffer bytes = {0};
    frame.header.len = (uint32_t)frame.len;
    h2_frame_add(&bytes, frame.header);
    buffer_add(&bytes, slice_of(frame.payload, frame.len));
    rig_feed(rig, buffer_slice(&bytes));
}

/* Stream 1 is open, and a client's is not answered yet. */
static struct rig *opened(bool is_client)
{
    struct rig *rig = rig_new(is_client, H2_DEFAULT_WINDOW);
    if (is_client)
        rig_request(rig, SLICE_LITERAL(""));
    else
        rig_feed(rig, SLICE_LITERAL(H2_PREFACE));
    feed(rig, (struct test_frame)FRAME(H2_SETTINGS, 0, 0, ""));
    if (!is_client)
        feed(rig, (struct test_frame)BLOCK(1, CONNECT));
    buffer_done(&rig->events);
    buffer_done(&rig->session.control);
    return rig;
}

static const struct {
    const char *name;
    bool is_client;
    struct test_frame frames[3];
    const char *events;
} cases[] = {
    {"unknown types are skipped", false, {FRAME(0xee, 0xff, 7, "xyz"), FRAME(H2_DATA, 1, 1, "")}, "end "},
    {"data on an idle stream", false, {FRAME(H2_DATA, 0, 3, "x")}, "failed(1) "},
    {"data on stream 0", false, {FRAME(H2_DATA, 0, 0, "x")}, "failed(1) "},
    {"data after the end", false, {FRAME(H2_DATA, 1, 1, ""), FRAME(H2_DATA, 0, 1, "x")}, "end reset(5) "},
    {"data after a reset", false, {FRAME(H2_RST_STREAM, 0, 1, "\0\0\0\x08"), FRAME(H2_DATA, 1, 1, "x")}, "reset(8) "},
    {"only padding", false, {FRAME(H2_DATA, 9, 1, "\x02\0\0")}, "end "},
    {"too much padding", false, {FRAME(H2_DATA, 8, 1, "\x03\0\0")}, "failed(1) "},
    {"no pad length", false, {FRAME(H2_DATA, 8, 1, "")}, "failed(6) "},
    {"an even stream", false, {BLOCK(2, CONNECT)}, "failed(1) "},
    {"priority and padding", false, {FRAME(H2_HEADERS, 0x2c, 3, "\x01\0\0\0\0\x10" CONNECT "\0")}, "request "},
    {"headers that are all padding", false, {FRAME(H2_HEADERS, 0x0c, 3, "\x09x")}, "failed(1) "},
    {"trailers", false, {BLOCK(1, "")}, "reset(1) "},
    {"CONNECT with a path", false, {BLOCK(3, CONNECT "\x84"), FRAME(H2_DATA, 1, 3, "x")}, ""},
    {"two authorities",
     false,
     {BLOCK(3, CONNECT "\x01\x03"
                       "b:1")},
     ""},
    {"a late pseudo-header", false, {BLOCK(3, "\0\x01x\x01y" CONNECT)}, ""},
    {"an upper-case name", false, {BLOCK(3, CONNECT "\0\x01X\x01y")}, ""},
    {"a line feed in a value", false, {BLOCK(3, CONNECT "\0\x01x\x01\n")}, ""},
    {"a bad index", false, {BLOCK(3, "\xff\x7f")}, "failed(9) "},
    {"a cut block",
     false,
     {BLOCK(3, "\x02\x07"
               "CONN")},
     "failed(9) "},
    {"a stray CONTINUATION", false, {FRAME(H2_CONTINUATION, 4, 1, "")}, "failed(1) "},
    {"an interrupted block", false, {FRAME(H2_HEADERS, 0, 3, CONNECT), FRAME(H2_DATA, 0, 1, "x")}, "failed(1) "},
    {"a push", true, {FRAME(H2_PUSH_PROMISE, 4, 1, "\0\0\0\x02")}, "failed(1) "},
    {"a short ping", false, {FRAME(H2_PING, 0, 0, "1234")}, "failed(6) "},
    {"a settings ack with a payload", false, {FRAME(H2_SETTINGS, 1, 0, "\0\x04\0\0\0\0")}, "failed(6) "},
    {"a huge initial window", false, {FRAME(H2_SETTINGS, 0, 0, "\0\x04\x80\0\0\0")}, "failed(3) "},
    {"a tiny frame size", false, {FRAME(H2_SETTINGS, 0, 0, "\0\x05\0\0\0\x01")}, "failed(1) "},
    {"a zero increment", false, {FRAME(H2_WINDOW_UPDATE, 0, 1, "\0\0\0\0")}, "reset(1) "},
    {"a stream window that overflows", false, {FRAME(H2_WINDOW_UPDATE, 0, 1, "\x7f\xff\xff\xff")}, "reset(3) "},
    {"a session window that overflows", false, {FRAME(H2_WINDOW_UPDATE, 0, 0, "\x7f\xff\xff\xff")}, "failed(3) "},
    {"data before the response", true, {FRAME(H2_DATA, 0, 1, "x")}, "reset(1) "},
    {"an interim response",
     true,
     {BLOCK(1, "\x08\x03"
               "103"),
      BLOCK(1, STATUS_200)},
     "response(200) "},
    {"no status", true, {BLOCK(1, "\0\x01x\x01y")}, "reset(1) "},
    {"a response to no request", true, {BLOCK(3, STATUS_200)}, "failed(1) "},
    {"a GOAWAY below the stream", true, {FRAME(H2_GOAWAY, 0, 0, "\0\0\0\0\0\0\0\0why")}, "reset(7) "},
    {"a GOAWAY at the stream",
     true,
     {FRAME(H2_GOAWAY, 0, 0, "\0\0\0\x01\0\0\0\0"), BLOCK(1, STATUS_200)},
     "response(200) "},
};

TEST(each_breach_ends_a_stream_or_the_session)
{
    random_seed(3);
    for (size_t i = 0; i < 20 * ARRAY_LEN(cases); i++) {
        size_t row = i % ARRAY_LEN(cases);
        AUTO(rig_free) struct rig *rig = opened(cases[row].is_client);
        for (const struct test_frame *frame = cases[row].frames; frame->payload; frame++)
            feed(rig, *frame);
        if (strcmp(buffer_text(&rig->events), cases[row].events) != 0)
            fail_msg("%s: \"%s\"", cases[row].name, buffer_text(&rig->events));
    }
}

static bool has_failed(const struct rig *rig, enum h2_code code)
{
    AUTO_FREE char *event = xasprintf("failed(%u) ", code);
    return slice_ends_with(buffer_slice(&rig->events), event);
}

TEST(floods_are_cut_short)
{
    static const struct test_frame floods[] = {
        FRAME(H2_PING, 0, 0, "12345678"),
        FRAME(H2_SETTINGS, 0, 0, ""),
        FRAME(H2_DATA, 0, 1, ""),
        FRAME(H2_PRIORITY, 0, 1, "12345"),
        FRAME(0xee, 0, 0, ""),
        FRAME(H2_CONTINUATION, 0, 3, ""),
        FRAME(H2_CONTINUATION, 0, 3, "0123456789012345678901234567890123456789"),
    };
    for (size_t i = 0; i < ARRAY_LEN(floods); i++) {
        AUTO(rig_free) struct rig *rig = opened(false);
        if (floods[i].header.type == H2_CONTINUATION)
            feed(rig, (struct test_frame)FRAME(H2_HEADERS, 0, 3, CONNECT));
        for (int count = 0; count <= H2_FULL_BUDGET; count++)
            feed(rig, floods[i]);
        if (!has_failed(rig, H2_ENHANCE_YOUR_CALM))
            fail_msg("flood %zu: \"%s\"", i, buffer_text(&rig->events));
    }
}

TEST(resets_are_a_flood_only_before_the_answer)
{
    for (int answers = 0; answers <= 1; answers++) {
        AUTO(rig_free) struct rig *rig = opened(false);
        for (uint32_t id = 1; id < 4 * H2_FULL_BUDGET && !rig->session.failed; id += 2) {
            if (answers)
                rig_respond(rig);
            feed(rig, (struct test_frame)FRAME(H2_RST_STREAM, 0, id, "\0\0\0\x08"));
            feed(rig, (struct test_frame)BLOCK(id + 2, CONNECT));
        }
        assert_int_equal(has_failed(rig, H2_ENHANCE_YOUR_CALM), !answers);
    }
}

TEST(a_small_block_cannot_expand_without_limit)
{
    AUTO(rig_free) struct rig *rig = opened(false);
    AUTO_BUFFER struct buffer block = {0};
    buffer_add(&block, SLICE_LITERAL(CONNECT "\x40\x07"
                                             "baggage\x7f\x81\x0e"));
    buffer_printf(&block, "%1920s", "x");
    for (int i = 0; i < 10000; i++)
        buffer_add_byte(&block, 0x80 | 62);
    feed(rig, (struct test_frame){{0, 3, H2_HEADERS, H2_FLAG_END_HEADERS}, (const char *)block.data, block.len});
    assert_true(has_failed(rig, H2_ENHANCE_YOUR_CALM));
    assert_in_range(h2_header(&rig->headers, H2_FIELD_BAGGAGE).len, 1, 2 * H2_MAX_HEADER_BYTES);
}

TEST(streams_beyond_the_limit_are_refused)
{
    AUTO(rig_free) struct rig *rig = opened(false);
    for (uint32_t id = 3; id <= 2 * RIG_STREAMS + 1; id += 2)
        feed(rig, (struct test_frame)BLOCK(id, CONNECT));
    assert_int_equal(rig->accepted, RIG_STREAMS);
    assert_true(slice_equal(buffer_slice(&rig->session.control), SLICE_LITERAL("\0\0\x04\x03\0\0\0\0\x09\0\0\0\x07")));
}

TEST(a_peer_cannot_send_beyond_its_window)
{
    static const char zeros[H2_DEFAULT_WINDOW];
    AUTO(rig_free) struct rig *rig = opened(false);
    rig->hoards = true;
    feed(rig, (struct test_frame){{0, 1, H2_DATA, 0}, zeros, sizeof(zeros)});
    feed(rig, (struct test_frame)FRAME(H2_DATA, 0, 1, "x"));
    assert_string_equal(buffer_text(&rig->events), "reset(3) ");
    assert_int_equal(rig->data.len, sizeof(zeros));
}

TEST(an_unfinished_header_block_runs_out_of_time)
{
    AUTO(rig_free) struct rig *rig = opened(false);
    feed(rig, (struct test_frame)FRAME(H2_HEADERS, 0, 3, CONNECT));
    int ticks = 1;
    for (; ticks < 10 && h2_tick(&rig->session); ticks++)
        feed(rig, (struct test_frame)FRAME(H2_CONTINUATION, 0, 3, "\x90"));
    assert_int_equal(ticks, 4);
}

TEST(random_frames_never_deliver_more_than_was_sent)
{
    random_seed(4);
    for (int round = 0; round < 3000; round++) {
        AUTO(rig_free) struct rig *rig = opened(round % 2);
        size_t sent = 0;
        while (!rig->session.failed && sent < 2000) {
            struct test_frame frame = cases[random_below(ARRAY_LEN(cases))].frames[0];
            AUTO_FREE char *payload = xmemdup(frame.payload, frame.len + 1);
            payload[random_below(frame.len + 1)] ^= (char)(1 << random_below(8));
            frame.payload = payload;
            frame.header.flags ^= random_below(4) ? 0 : 1 << random_below(8);
            feed(rig, frame);
            sent += frame.header.type == H2_DATA ? frame.len + 1 : 1;
        }
        assert_in_range(rig->data.len, 0, sent);
        assert_in_range(rig->session.inflow.window, 0, rig->session.limits.session_window);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_breach_ends_a_stream_or_the_session),
        cmocka_unit_test(floods_are_cut_short),
        cmocka_unit_test(resets_are_a_flood_only_before_the_answer),
        cmocka_unit_test(a_small_block_cannot_expand_without_limit),
        cmocka_unit_test(streams_beyond_the_limit_are_refused),
        cmocka_unit_test(a_peer_cannot_send_beyond_its_window),
        cmocka_unit_test(an_unfinished_header_block_runs_out_of_time),
        cmocka_unit_test(random_frames_never_deliver_more_than_was_sent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
