#include "../unit.h"

#include "net/websocket.h"

/* RFC 6455 section 5.2: a length takes the shortest of its three forms. */
TEST(test_a_frame_is_masked_and_has_the_shortest_length)
{
    static const uint8_t zeros[UINT16_MAX + 1];
    const struct {
        size_t len;
        struct slice header;
    } cases[] = {
        {0, SLICE_LITERAL("\x82\x80")},
        {125, SLICE_LITERAL("\x82\xfd")},
        {126, SLICE_LITERAL("\x82\xfe\0\x7e")},
        {65535, SLICE_LITERAL("\x82\xfe\xff\xff")},
        {65536, SLICE_LITERAL("\x82\xff\0\0\0\0\0\x01\0\0")},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_BUFFER struct buffer out = {0};
        websocket_add_frame(&out, WEBSOCKET_BINARY, slice_of(zeros, cases[i].len));
        struct slice rest = buffer_slice(&out), header = slice_take_at_most(&rest, cases[i].header.len);
        struct slice mask = slice_take_at_most(&rest, 4);
        if (!slice_equal(header, cases[i].header) || mask.len != 4 || rest.len != cases[i].len)
            fail_msg("a payload of %zu bytes", cases[i].len);
        for (size_t at = 0; at < rest.len; at++)
            assert_int_equal(rest.data[at], mask.data[at % 4]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_frame_is_masked_and_has_the_shortest_length),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
