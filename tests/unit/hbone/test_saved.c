/* A session that is saved and restored at any byte behaves as one that never was. */
#include "../unit.h"
#include "base/random.h"
#include "hbone/saved.h"
#include "rig.h"

enum { ROUNDS = 300, STEPS = 40, MAX_FILLER_LEN = 600, WINDOW = 1 << 20 };

/* Through the wire format, so that nothing can be borrowed from the old session. */
static void hand_over(struct rig *rig)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer packed = {0};
    message_add_packed(&packed, &h2_save(&rig->session, &arena)->base);
    const Handover__Stream *streams[RIG_STREAMS];
    for (size_t i = 0; i < RIG_STREAMS; i++)
        streams[i] = rig->streams[i].id != 0 ? h2_save_stream(&rig->streams[i], &arena) : NULL;
    bool is_client = rig->session.is_client;
    h2_done(&rig->session);
    memset(rig->streams, 0, sizeof(rig->streams));

    Handover__Session *saved = handover__session__unpack(NULL, packed.len, packed.data);
    assert_ok(h2_restore(&rig->session, is_client, saved));
    handover__session__free_unpacked(saved, NULL);
    for (size_t i = 0; i < RIG_STREAMS; i++) {
        if (streams[i])
            assert_ok(h2_restore_stream(&rig->session, &rig->streams[i], streams[i]));
    }
}

static void add_frame(struct buffer *wire, struct h2_frame frame, struct slice payload)
{
    frame.len = (uint32_t)payload.len;
    h2_frame_add(wire, frame);
    buffer_add(wire, payload);
}

static void add_filler(struct buffer *out, size_t len)
{
    while (len-- > 0)
        buffer_add_byte(out, (uint8_t)('a' + random_below(26)));
}

static nghttp2_nv field(const char *name, const char *value)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), NGHTTP2_NV_FLAG_NONE};
}

/* nghttp2 refers back to the fields that repeat, and the baggage pushes them out of its table now and then. */
static void add_request(struct buffer *wire, nghttp2_hd_deflater *encoder, uint32_t id)
{
    AUTO_BUFFER struct buffer baggage = {0};
    add_filler(&baggage, 1 + random_below(MAX_FILLER_LEN));
    nghttp2_nv fields[] = {field(":method", "CONNECT"), field(":authority", "10.0.0.1:80"),
                           field("baggage", buffer_text(&baggage))};
    uint8_t bytes[2 * MAX_FILLER_LEN];
    ssize_t len = nghttp2_hd_deflate_hd(encoder, bytes, sizeof(bytes), fields, ARRAY_LEN(fields));
    assert_true(len > 0);
    struct slice block = slice_of(bytes, (size_t)len);
    for (uint8_t type = H2_HEADERS; block.len > 0; type = H2_CONTINUATION) {
        struct slice piece = slice_take_at_most(&block, 1 + random_below(MAX_FILLER_LEN));
        add_frame(wire, (struct h2_frame){.type = type, .flags = block.len ? 0 : H2_FLAG_END_HEADERS, .stream_id = id},
                  piece);
    }
}

static void add_data(struct buffer *wire, uint32_t id, bool last)
{
    AUTO_BUFFER struct buffer payload = {0};
    bool padded = random_below(2);
    uint8_t padding = padded ? (uint8_t)random_below(40) : 0;
    if (padded)
        buffer_add_byte(&payload, padding);
    add_filler(&payload, random_below(100) + padding);
    uint8_t flags = (padded ? H2_FLAG_PADDED : 0) | (last ? H2_FLAG_END_STREAM : 0);
    add_frame(wire, (struct h2_frame){.type = H2_DATA, .flags = flags, .stream_id = id}, buffer_slice(&payload));
}

static void write_conversation(struct buffer *wire)
{
    nghttp2_hd_deflater *encoder;
    assert_int_equal(nghttp2_hd_deflate_new(&encoder, 1 + random_below(4096)), 0);
    buffer_add_text(wire, H2_PREFACE);
    add_frame(wire, (struct h2_frame){.type = H2_SETTINGS}, SLICE_LITERAL("\0\x04\0\x02\0\0"));
    uint32_t id = 1;
    add_request(wire, encoder, id);
    for (int step = 0; step < STEPS; step++) {
        uint64_t choice = random_below(7);
        if (choice == 0) {
            add_data(wire, id, true);
            add_frame(wire, (struct h2_frame){.type = H2_RST_STREAM, .stream_id = id}, SLICE_LITERAL("\0\0\0\x08"));
            add_request(wire, encoder, id += 2);
        } else if (choice == 1) {
            add_frame(wire, (struct h2_frame){.type = H2_PING}, SLICE_LITERAL("12345678"));
        } else if (choice == 2) {
            add_frame(wire, (struct h2_frame){.type = H2_WINDOW_UPDATE, .stream_id = random_below(2) ? id : 0},
                      SLICE_LITERAL("\0\0\x01\x01"));
        } else if (choice == 3) {
            add_frame(wire, (struct h2_frame){.type = 0xee}, SLICE_LITERAL("of an extension"));
        } else {
            add_data(wire, id, false);
        }
    }
    add_frame(wire, (struct h2_frame){.type = H2_GOAWAY}, SLICE_LITERAL("\0\0\0\0\0\0\0\0and some words"));
    nghttp2_hd_deflate_del(encoder);
}

static void assert_same_bytes(const struct buffer *one, const struct buffer *other)
{
    assert_true(slice_equal(buffer_slice(one), buffer_slice(other)));
}

TEST(a_hand_over_at_any_byte_changes_nothing)
{
    for (uint64_t seed = 1; seed <= ROUNDS; seed++) {
        random_seed(seed);
        AUTO_BUFFER struct buffer wire = {0};
        write_conversation(&wire);
        AUTO(rig_free) struct rig *steady = rig_new(false, WINDOW);
        AUTO(rig_free) struct rig *moved = rig_new(false, WINDOW);
        rig_feed(steady, buffer_slice(&wire));
        for (struct slice rest = buffer_slice(&wire); rest.len > 0; hand_over(moved))
            rig_feed(moved, slice_take_at_most(&rest, 1 + random_below(seed % 20 == 0 ? 1 : 100)));

        assert_null(strstr(buffer_text(&steady->events), "failed"));
        assert_string_equal(buffer_text(&moved->events), buffer_text(&steady->events));
        assert_same_bytes(&moved->data, &steady->data);
        assert_same_bytes(&moved->session.control, &steady->session.control);
        for (size_t i = 0; i < H2_FIELD_COUNT; i++)
            assert_same_bytes(&moved->headers.values[i], &steady->headers.values[i]);
        assert_memory_equal(&moved->session.inflow, &steady->session.inflow, sizeof(struct h2_inflow));
        assert_memory_equal(&moved->streams[0].inflow, &steady->streams[0].inflow, sizeof(struct h2_inflow));
        assert_int_equal(moved->session.send_window, steady->session.send_window);
        assert_int_equal(moved->streams[0].send_window, steady->streams[0].send_window);
        assert_true(moved->session.going_away);
    }
}

TEST(a_peer_that_reads_nothing_cannot_fail_the_hand_over)
{
    AUTO(rig_free) struct rig *rig = rig_new(false, WINDOW);
    rig_feed(rig, SLICE_LITERAL(H2_PREFACE "\0\0\x06\x04\0\0\0\0\0"));
    while (rig->session.control.len <= 2 * MIB)
        h2_queue_reset(&rig->session, 1, H2_CANCEL);
    size_t queued = rig->session.control.len;
    hand_over(rig);
    assert_int_equal(rig->session.control.len, queued);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hand_over_at_any_byte_changes_nothing),
        cmocka_unit_test(a_peer_that_reads_nothing_cannot_fail_the_hand_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
