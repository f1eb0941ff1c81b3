/* Whole conversations, with nghttp2 as the peer. It checks framing, flow control and HPACK strictly. */
#include "../unit.h"
#include "base/random.h"
#include "rig.h"

#define FIELD(name, value, len) ((nghttp2_nv){(uint8_t *)(name), (uint8_t *)(value), strlen(name), len, 0})

enum { PAYLOAD_LEN = 3 * MIB, BAGGAGE_LEN = 40000 };

struct peer {
    nghttp2_session *session;
    struct slice to_send;
    struct buffer received;
    struct buffer baggage;
    bool pads;
    bool saw_end;
    int goaways;
    int32_t last_id;
};

static uint8_t payload[PAYLOAD_LEN];
static uint8_t baggage[BAGGAGE_LEN];

static ssize_t provide(nghttp2_session *session UNUSED, int32_t id UNUSED, uint8_t *out, size_t len, uint32_t *flags,
                       nghttp2_data_source *source UNUSED, void *context)
{
    struct peer *peer = context;
    struct slice piece = slice_take_at_most(&peer->to_send, 1 + random_below(len));
    memcpy(out, piece.data, piece.len);
    if (peer->to_send.len == 0)
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    return (ssize_t)piece.len;
}

static const nghttp2_data_provider provider = {.read_callback = provide};

static ssize_t choose_length(nghttp2_session *session UNUSED, uint8_t type UNUSED, int32_t id UNUSED,
                             int32_t session_window UNUSED, int32_t stream_window UNUSED, uint32_t frame_size,
                             void *context UNUSED)
{
    return frame_size;
}

static ssize_t choose_padding(nghttp2_session *session UNUSED, const nghttp2_frame *frame, size_t most, void *context)
{
    const struct peer *peer = context;
    return (ssize_t)(frame->hd.length + (peer->pads ? random_below(most - frame->hd.length + 1) : 0));
}

static int on_data(nghttp2_session *session UNUSED, uint8_t flags UNUSED, int32_t id UNUSED, const uint8_t *data,
                   size_t len, void *context)
{
    buffer_add(&((struct peer *)context)->received, slice_of(data, len));
    return 0;
}

static int on_header(nghttp2_session *session UNUSED, const nghttp2_frame *frame UNUSED, const uint8_t *name,
                     size_t name_len, const uint8_t *value, size_t value_len, uint8_t flags UNUSED, void *context)
{
    if (slice_is(slice_of(name, name_len), "baggage"))
        buffer_add(&((struct peer *)context)->baggage, slice_of(value, value_len));
    return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct peer *peer = context;
    assert_int_not_equal(frame->hd.type, NGHTTP2_RST_STREAM);
    if (frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST)
        assert_int_equal(nghttp2_submit_response(session, 1, &FIELD(":status", "200", 3), 1, &provider), 0);
    peer->saw_end |= frame->hd.type == NGHTTP2_DATA && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
    if (frame->hd.type == NGHTTP2_GOAWAY) {
        peer->goaways++;
        peer->last_id = frame->goaway.last_stream_id;
    }
    return 0;
}

static void peer_start(struct peer *peer, bool is_client, uint32_t window, uint32_t frame_size)
{
    nghttp2_session_callbacks *callbacks;
    nghttp2_session_callbacks_new(&callbacks);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_select_padding_callback(callbacks, choose_padding);
    nghttp2_session_callbacks_set_data_source_read_length_callback(callbacks, choose_length);
    (is_client ? nghttp2_session_client_new : nghttp2_session_server_new)(&peer->session, callbacks, peer);
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, window},
        {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, frame_size},
        {NGHTTP2_SETTINGS_HEADER_TABLE_SIZE, (uint32_t)random_below(2) * 100},
    };
    assert_int_equal(nghttp2_submit_settings(peer->session, 0, settings, ARRAY_LEN(settings)), 0);
    assert_int_equal(nghttp2_session_set_local_window_size(peer->session, 0, 0, (int32_t)(window + 65535)), 0);
    peer->to_send = slice_of(payload, sizeof(payload));
}

static void peer_done(struct peer *peer)
{
    nghttp2_session_del(peer->session);
    buffer_done(&peer->received);
    buffer_done(&peer->baggage);
}

static void peer_request(struct peer *peer, const uint8_t *value, size_t len, const nghttp2_data_provider *data)
{
    nghttp2_nv fields[] = {FIELD(":method", "CONNECT", 7), FIELD(":authority", "[::1]:80", 8),
                           FIELD("baggage", "a=b", 3), FIELD("baggage", value, len)};
    assert_true(nghttp2_submit_request(peer->session, NULL, fields, ARRAY_LEN(fields), data, NULL) > 0);
}

/* One flight each way. Returns whether anything was sent. */
static bool exchange(struct rig *rig, struct peer *peer, struct slice *data)
{
    AUTO_BUFFER struct buffer ours = {0};
    rig_drain(rig, data, &ours);
    assert_int_equal(nghttp2_session_mem_recv(peer->session, ours.data, ours.len), ours.len);
    size_t total = ours.len;
    const uint8_t *theirs;
    for (ssize_t len; (len = nghttp2_session_mem_send(peer->session, &theirs)) > 0; total += (size_t)len)
        rig_feed(rig, slice_of(theirs, (size_t)len));
    return total > 0;
}

static void settle(struct rig *rig, struct peer *peer, struct slice *data)
{
    while (exchange(rig, peer, data)) {
    }
}

static void converse(bool we_are_client, uint32_t our_window, uint32_t their_window, uint32_t frame_size, bool pads)
{
    AUTO(rig_free) struct rig *rig = rig_new(we_are_client, our_window);
    struct peer peer = {.pads = pads};
    peer_start(&peer, !we_are_client, their_window, frame_size);
    if (we_are_client)
        rig_request(rig, slice_of(baggage, sizeof(baggage)));
    else
        peer_request(&peer, baggage, sizeof(baggage), &provider);
    exchange(rig, &peer, NULL);
    if (we_are_client) {
        assert_true(slice_equal(buffer_slice(&peer.baggage), slice_of(baggage, sizeof(baggage))));
    } else {
        assert_true(slice_is(h2_header(&rig->headers, H2_FIELD_AUTHORITY), "[::1]:80"));
        assert_int_equal(h2_header(&rig->headers, H2_FIELD_BAGGAGE).len, strlen("a=b,") + sizeof(baggage));
        rig_respond(rig);
    }

    struct slice whole = slice_of(payload, min_size(sizeof(payload), their_window * 500UL)), rest = whole;
    settle(rig, &peer, &rest);
    h2_end_stream(&rig->session, &rig->streams[0]);
    settle(rig, &peer, NULL);
    assert_string_equal(buffer_text(&rig->events), we_are_client ? "response(200) end " : "request end ");
    assert_true(slice_equal(buffer_slice(&rig->data), slice_of(payload, sizeof(payload))));
    assert_true(slice_equal(buffer_slice(&peer.received), whole));
    assert_true(peer.saw_end);
    peer_done(&peer);
}

TEST(data_survives_any_windows_frames_and_padding)
{
    static const uint32_t their_windows[] = {1, 100, 65535, 4 * MIB};
    random_seed(2);
    for (size_t i = 0; i < sizeof(payload); i++)
        payload[i] = (uint8_t)random_u64();
    for (size_t i = 0; i < sizeof(baggage); i++)
        baggage[i] = (uint8_t)('!' + random_below(90));
    for (unsigned i = 0; i < 16; i++)
        converse(i & 1, i & 2 ? 4 * MIB : H2_DEFAULT_WINDOW, their_windows[i >> 2], random_below(2) ? MIB : 16384,
                 random_below(2));
}

TEST(the_peers_header_table_lasts_from_block_to_block)
{
    AUTO(rig_free) struct rig *rig = rig_new(false, MIB);
    struct peer peer = {0};
    peer_start(&peer, true, MIB, MIB);
    for (int i = 0; i < 3; i++) {
        peer_request(&peer, (const uint8_t *)"c=d", 3, NULL);
        settle(rig, &peer, NULL);
        assert_true(slice_is(h2_header(&rig->headers, H2_FIELD_BAGGAGE), "a=b,c=d"));
    }
    assert_int_equal(rig->accepted, 3);
    assert_non_null(rig->session.reader.table);
    peer_done(&peer);
}

TEST(a_request_that_crosses_the_first_goaway_is_served)
{
    AUTO(rig_free) struct rig *rig = rig_new(false, MIB);
    struct peer peer = {0};
    peer_start(&peer, true, MIB, MIB);
    settle(rig, &peer, NULL);
    h2_go_away(&rig->session);
    peer_request(&peer, baggage, 0, NULL);
    const uint8_t *request;
    ssize_t len = nghttp2_session_mem_send(peer.session, &request);
    rig_feed(rig, slice_of(request, (size_t)len));
    assert_false(rig->session.going_away);

    settle(rig, &peer, NULL);
    assert_true(rig->session.going_away);
    assert_int_equal(rig->accepted, 1);
    assert_int_equal(peer.goaways, 2);
    assert_int_equal(peer.last_id, 1);
    peer_done(&peer);
}

TEST(a_peer_that_answers_pings_is_kept)
{
    AUTO(rig_free) struct rig *rig = rig_new(true, MIB);
    struct peer peer = {0};
    peer_start(&peer, false, MIB, MIB);
    for (int i = 0; i < 20; i++) {
        assert_true(h2_tick(&rig->session));
        settle(rig, &peer, NULL);
    }
    int ticks = 1;
    while (ticks < 10 && h2_tick(&rig->session))
        ticks++;
    assert_in_range(ticks, 3, 4);
    peer_done(&peer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(data_survives_any_windows_frames_and_padding),
        cmocka_unit_test(the_peers_header_table_lasts_from_block_to_block),
        cmocka_unit_test(a_request_that_crosses_the_first_goaway_is_served),
        cmocka_unit_test(a_peer_that_answers_pings_is_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
