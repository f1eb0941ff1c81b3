#include "support.h"

#include "base/random.h"
#include "kube/api/splitter.h"

/* Gives the pieces, a line each, and then the error or "..." if the text ends early. */
static char *split(enum body_shape shape, struct slice text, size_t chunk_len)
{
    __attribute__((cleanup(splitter_done))) struct splitter splitter = {.shape = shape};
    struct buffer out = {0};
    while (text.len > 0) {
        for (struct slice chunk = slice_take_at_most(&text, chunk_len); chunk.len > 0;) {
            struct piece piece;
            AUTO_ERROR struct error *error = splitter_take(&splitter, &chunk, &piece);
            if (error) {
                buffer_add_text(&out, error->text);
                return buffer_take_text(&out);
            }
            AUTO_JSON json_t *value = piece.value;
            if (!value)
                continue;
            buffer_add_text(&out, piece.is_item ? "item " : "");
            json_add_to_buffer(&out, value, JSON_COMPACT | JSON_ENSURE_ASCII);
            buffer_add_byte(&out, '\n');
        }
    }
    buffer_add_text(&out, splitter_is_between_values(&splitter) ? "" : "...");
    return buffer_take_text(&out);
}

static char *with_double_quotes(const char *text)
{
    char *copy = xstrdup(text);
    for (char *at = copy; (at = strchr(at, '\''));)
        *at = '"';
    return copy;
}

static const struct {
    enum body_shape shape;
    const char *text, *pieces;
} cases[] = {
    {BODY_LIST, "{'metadata':{'a':1},'items':[{'a':[1]},{'items':[{}]}]}",
     "item {'a':[1]}\nitem {'items':[{}]}\n{'metadata':{'a':1},'items':[]}\n"},
    {BODY_LIST, " {\n 'items' : [ {'a':'}]\\'\\\\'} ] , 'b':[{}]}\n",
     "item {'a':'}]\\'\\\\'}\n{'items':[],'b':[{}]}\n"},
    {BODY_LIST, "{'a\\'items':[{}],'items':null}", "{'a\\'items':[{}],'items':null}\n"},
    {BODY_LIST, "{'items':[{'metadata':{'managedFields':[{'f':']'}],'a':1}}]}",
     "item {'metadata':{'a':1}}\n{'items':[]}\n"},
    {BODY_OBJECT, "{'metadata':{'managedFields':[nonsense]},'spec':{'managedFields':[1]}}",
     "{'metadata':{},'spec':{'managedFields':[1]}}\n"},
    {BODY_EVENTS, "{'object':{'metadata':{'managedFields':[nonsense]}}}\n{}{", "{'object':{'metadata':{}}}\n{}\n..."},
    {BODY_OBJECT, "{'a\\u0000':'\\\\u0000\\\\\\u0000'}", "{'a\\uFFFD':'\\\\u0000\\\\\\uFFFD'}\n"},
    {BODY_OBJECT, "{'a':100000000000000000000}", "{'a':1e20}\n"},
    {BODY_LIST, "{'items':[{'a':1},{'a'", "item {'a':1}\n..."},
    {BODY_LIST, "{'items':[{'secret'}]}", "the answer is not valid JSON"},
    {BODY_OBJECT, "<html>", "the answer is not a JSON object"},
    {BODY_EVENTS, "{}}", "{}\nthe answer is not a JSON object"},
};

TEST(test_pieces_do_not_depend_on_the_chunks)
{
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_FREE char *text = with_double_quotes(cases[i].text), *wanted = with_double_quotes(cases[i].pieces);
        for (size_t chunk_len = 1; chunk_len <= strlen(text); chunk_len++) {
            AUTO_FREE char *pieces = split(cases[i].shape, slice_of_text(text), chunk_len);
            assert_string_equal(pieces, wanted);
        }
    }
}

TEST(test_nor_do_those_of_damaged_text)
{
    uint64_t generator = 1;
    for (size_t round = 0; round < 5000; round++) {
        size_t i = round % ARRAY_LEN(cases);
        AUTO_FREE char *text = with_double_quotes(cases[i].text);
        for (int count = 0; count < 2; count++)
            text[random_below_from(&generator, strlen(text))] = "{}[]\"\\,: "[random_below_from(&generator, 9)];
        AUTO_FREE char *whole = split(cases[i].shape, slice_of_text(text), SIZE_MAX);
        AUTO_FREE char *bytewise = split(cases[i].shape, slice_of_text(text), 1);
        assert_string_equal(whole, bytewise);
    }
}

static void add_run(struct buffer *out, char byte, size_t count)
{
    memset(buffer_reserve(out, count), byte, count);
    buffer_commit(out, count);
}

TEST(test_limits)
{
    AUTO_BUFFER struct buffer deep = {0}, large = {0};
    buffer_add_text(&deep, "{\"a\":");
    add_run(&deep, '[', 10000);
    add_run(&deep, ']', 10000);
    buffer_add_text(&deep, ",\"b\":1}");
    AUTO_FREE char *pruned = split(BODY_OBJECT, buffer_slice(&deep), SIZE_MAX);
    assert_true(slice_ends_with(slice_of_text(pruned), "]]],\"b\":1}\n"));

    buffer_add_text(&large, "{\"items\":[{\"a\":\"");
    add_run(&large, 'x', SPLITTER_MAX_OBJECT_BYTES);
    AUTO_FREE char *refused = split(BODY_LIST, buffer_slice(&large), MIB);
    assert_string_equal(refused, "an object is larger than 16 MiB");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_pieces_do_not_depend_on_the_chunks),
        cmocka_unit_test(test_nor_do_those_of_damaged_text),
        cmocka_unit_test(test_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
