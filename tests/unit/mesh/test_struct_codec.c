#include "fixture.h"
#include "mesh/struct_codec.h"

/* As protoc encodes it. */
static const char sample_hex[] =
    "0a080a016112031a01780a1a0a0162121532130a0911000000000000f83f0a0220010a0208000a100a0163120b2a090a070a016412021a00";

static struct error *decode_hex(const char *hex, json_t **ret)
{
    AUTO_BUFFER struct buffer bytes = {0};
    add_hex(&bytes, hex);
    return struct_decode(buffer_slice(&bytes), ret);
}

TEST(test_on_the_wire)
{
    AUTO_JSON json_t *unsorted = json_pack("{s{ss} ss s[fbn]}", "c", "d", "", "a", "x", "b", 1.5, true);
    AUTO_BUFFER struct buffer encoded = {0};
    AUTO_BUFFER struct buffer hex = {0};
    assert_ok(struct_encode(unsorted, &encoded));
    text_add_hex(&hex, buffer_slice(&encoded));
    assert_string_equal(buffer_text(&hex), sample_hex);

    json_t *decoded;
    assert_ok(decode_hex(sample_hex, &decoded));
    assert_json(decoded, "{'a':'x','b':[1.5,true,null],'c':{'d':''}}");
}

TEST(test_unusual_but_valid)
{
    static const struct {
        const char *hex, *json;
    } cases[] = {
        {"", "{}"},
        {"0a00", "{'':null}"},
        {"10011d000000000a070a016112022001", "{'a':true}"},
        {"0a07120220010a0161", "{'a':true}"},
        {"0a070a0161120220010a070a016112022000", "{'a':false}"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        json_t *decoded;
        assert_ok(decode_hex(cases[i].hex, &decoded));
        assert_json(decoded, cases[i].json);
    }
}

TEST(test_refusals)
{
    static const struct {
        const char *hex, *error;
    } cases[] = {
        {"0a05", "not valid protobuf"},
        {"0000", "not valid protobuf"},
        {"0b", "not valid protobuf"},
        {"0affffffffffffffffff01", "not valid protobuf"},
        {"08ffffffffffffffffffff01", "not valid protobuf"},
        {"0a030a0100", "without NUL"},
        {"0a0512031a01ff", "UTF-8"},
        {"0a0b120911000000000000f07f", "finite"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        json_t *decoded;
        assert_fails(decode_hex(cases[i].hex, &decoded), cases[i].error);
    }
}

static void wrap(struct buffer *bytes, uint8_t tag)
{
    struct buffer outer = {0};
    buffer_add_byte(&outer, tag);
    buffer_add_byte(&outer, bytes->len | 0x80);
    buffer_add_byte(&outer, bytes->len >> 7);
    buffer_add(&outer, buffer_slice(bytes));
    buffer_done(bytes);
    *bytes = outer;
}

TEST(test_limits)
{
    AUTO_JSON json_t *nested = json_object();
    for (int depth = 1; depth < STRUCT_MAX_DEPTH; depth++)
        nested = json_pack("{so}", "", nested);
    AUTO_BUFFER struct buffer bytes = {0};
    AUTO_JSON json_t *decoded = NULL;
    assert_ok(struct_encode(nested, &bytes));
    assert_ok(struct_decode(buffer_slice(&bytes), &decoded));
    assert_true(json_equal(nested, decoded));

    wrap(&bytes, 0x2a);
    wrap(&bytes, 0x12);
    wrap(&bytes, 0x0a);
    assert_fails(struct_decode(buffer_slice(&bytes), &decoded), "nested more than 32");
    buffer_truncate(&bytes, 0);
    nested = json_pack("{so}", "", nested);
    assert_fails(struct_encode(nested, &bytes), "nested more than 32");

    AUTO_FREE char *text = memset(xcalloc(STRUCT_MAX_SIZE + 2, 1), 'a', STRUCT_MAX_SIZE + 1);
    AUTO_JSON json_t *large = json_pack("{ss}", "a", text);
    assert_fails(struct_encode(large, &bytes), "larger than 256 KiB");
    assert_fails(struct_decode(slice_of_text(text), &decoded), "larger than 256 KiB");
    assert_int_equal(bytes.len, 0);
}

static void try_struct(struct slice bytes)
{
    AUTO_JSON json_t *first = NULL;
    AUTO_JSON json_t *second = NULL;
    AUTO_ERROR struct error *error = struct_decode(bytes, &first);
    if (error)
        return;
    AUTO_BUFFER struct buffer encoded = {0};
    assert_ok(struct_encode(first, &encoded));
    assert_ok(struct_decode(buffer_slice(&encoded), &second));
    assert_true(json_equal(first, second));
}

TEST(test_damaged_input)
{
    AUTO_BUFFER struct buffer bytes = {0};
    add_hex(&bytes, sample_hex);
    try_damaged(buffer_slice(&bytes), try_struct);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_on_the_wire), cmocka_unit_test(test_unusual_but_valid), cmocka_unit_test(test_refusals),
        cmocka_unit_test(test_limits),      cmocka_unit_test(test_damaged_input),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
