#include "support.h"

#include "base/random.h"

/* The expected values are JSON, so that they do not pass through the reader that is being tested. */
static void assert_reads_as(struct slice text, const char *expected_json)
{
    AUTO_JSON json_t *actual = NULL, *expected = json_loads(expected_json, JSON_DECODE_ANY, NULL);
    assert_ok(yaml_parse("in", text, &actual));
    if (!json_equal(actual, expected))
        fail_msg("%.*s: expected %s, got %s", SLICE_ARGS(text), expected_json, json_dumps(actual, JSON_ENCODE_ANY));
}

TEST(test_values_are_what_kubectl_makes_of_them)
{
    static const char *const cases[][2] = {
        {"", "null"},
        {"[y, N, on, Off, yes, NO, yEs, 'no', ~, Null, nil]",
         "[true, false, true, false, true, false, \"yEs\", \"no\", null, null, \"nil\"]"},
        {"[0777, 0o17, 0x1F, 0b11, 1_000, +5, -5, 0, 089, 1e3, 1.0, 1.]",
         "[511, 15, 31, 3, 1000, 5, -5, 0, 89, 1000, 1, 1]"},
        {"[1.10, .5, 99999999999999999999]", "[1.1, 0.5, 1e20]"},
        {"[1.2.3.4, '80', _1, 0x, 1e, 2001-01-01, --5, 1e999]",
         "[\"1.2.3.4\", \"80\", \"_1\", \"0x\", \"1e\", \"2001-01-01\", \"--5\", \"1e999\"]"},
        {"- 1:30\n- |\n  5\n", "[\"1:30\", \"5\\n\"]"},
        {"[!!str 5, !!int '5', !custom 5]", "[\"5\", 5, \"5\"]"},
        {"{y: 1, 8080: 2, 0x10: 3, 1.5: 4}", "{\"true\": 1, \"8080\": 2, \"16\": 3, \"1.5\": 4}"},
        {"{a: 1, a: 1}", "{\"a\": 1}"},
        {"[&a {p: 1}, *a, &a 2, *a]", "[{\"p\": 1}, {\"p\": 1}, 2, 2]"},
        {"{p: 2, <<: {p: 1, q: 1, r: 1}, q: 2}", "{\"p\": 1, \"q\": 2, \"r\": 1}"},
        {"{<<: [{p: 1}, {p: 2, q: 2}], '<<': 3}", "{\"p\": 1, \"q\": 2, \"<<\": 3}"},
        {"{\"a\":\t[\"\\ud83d\\ude00\\/\", \"\\\\\", 8e1, -0.5, true, null, {}]}",
         "{\"a\": [\"\xf0\x9f\x98\x80/\", \"\\\\\", 80, -0.5, true, null, {}]}"},
        {"{\"a\": 1} # YAML, after all", "{\"a\": 1}"},
        {"\xef\xbb\xbf# comment\r\n---\r\na: |\r\n  b\r\n...\r\n", "{\"a\": \"b\\n\"}"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++)
        assert_reads_as(slice_of_text(cases[i][0]), cases[i][1]);
}

TEST(test_utf16_of_either_order)
{
    const char *expected = "[\"\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80\"]";
    assert_reads_as(SLICE_LITERAL("\xff\xfe[\0\xe9\0\xac\x20\x3d\xd8\x00\xde]\0"), expected);
    assert_reads_as(SLICE_LITERAL("\xfe\xff\0[\0\xe9\x20\xac\xd8\x3d\xde\x00\0]"), expected);
    json_t *value;
    assert_fails(yaml_parse("in", SLICE_LITERAL("\xff\xfe\n\0\x3d\xd8"), &value), "in:2: not valid UTF-16");
    assert_fails(yaml_parse("in", SLICE_LITERAL("[\0]\0"), &value), "in:1: not UTF-8");
}

TEST(test_errors_give_the_line_and_the_cause)
{
    static const char *const cases[][2] = {
        {"a: 1\nb: 2\na: 3\n", "in:3: duplicate key \"a\": line 1"},
        {"a:\n\tb: 1\n", "in:2: not valid YAML: found character that cannot start any token; indent with spaces"},
        {"a: [1,\n  2\n", "while parsing a flow sequence from line 1"},
        {"a: 1\nb: {{ .Values.b }}\n", "in:2: a key must be a string; if this is a template"},
        {"```yaml\na: 1\n```\n", "remove the Markdown fence"},
        {"a:\xc2\xa0x\nb: 1\n", "replace the non-breaking spaces"},
        {"// note\n{\n\"a\": 1}", "// does not start a comment"},
        {"a:\n- *\n", "starts with '*' in quotes"},
        {"a: 1\nb: *c\n", "in:2: *c names no earlier anchor"},
        {"&a [*a]", "names no earlier anchor"},
        {"&a 1\n---\n*a", "in:3: *a names no earlier anchor"},
        {"<<: 5", "in:1: << needs a map"},
        {"a: 1\n# caf\xe9\n", "in:2: not UTF-8"},
        {"a: 1\nb: \x01\n", "in:2: not valid YAML: control characters"},
        {"a: \"x\\0\"", "NUL"},
        {"{\"a\": \"x\\u0000\"}", "NUL"},
        {"a: .inf", "JSON cannot hold this value"},
        {"a: !!int b", "is not a tag:yaml.org,2002:int"},
        {"{\"a\": [1,\n2", "in:2: not valid JSON: expected ',' or ']', but the file ends"},
        {"{\"a\": 1\n\"b\": 2}", "in:2: not valid JSON: expected ',' or '}'"},
        {"{\"a\": 1,\n\"a\": 2}", "in:2: duplicate key"},
        {"{\"\\e\": 1, \"\\e\": 2}", "duplicate key \"\\u001b\""},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        json_t *value;
        AUTO_ERROR struct error *error = yaml_parse("in", slice_of_text(cases[i][0]), &value);
        if (!error || error->code != EINVAL || !strstr(error->text, cases[i][1]))
            fail_msg("%s: expected \"%s\", got \"%s\"", cases[i][0], cases[i][1], error ? error->text : "success");
    }
}

TEST(test_nesting_and_aliases_are_bounded)
{
    AUTO_BUFFER struct buffer brackets = {0}, doubling = {0}, chain = {0};
    buffer_add_text(&brackets, "{\"a\": ");
    buffer_add_text(&doubling, "- &a0 x\n");
    buffer_add_text(&chain, "- &a0 x\n");
    for (int i = 1; i < 10000; i++) {
        buffer_add_byte(&brackets, '[');
        buffer_printf(&doubling, "- &a%d [*a%d, *a%d]\n", i, i - 1, i - 1);
        buffer_printf(&chain, "- &a%d [*a%d]\n", i, i - 1);
    }
    json_t *value;
    assert_fails(yaml_parse("in", buffer_slice(&brackets), &value), "nested more than 200 deep");
    assert_fails(yaml_parse("in", buffer_slice(&doubling), &value), "aliases expand to more than 64 MiB");
    assert_fails(yaml_parse("in", buffer_slice(&chain), &value), "aliases are nested more than 200 deep");
}

/* Whatever jansson takes must give the same value here. The sanitizers judge the rest. */
TEST(test_damaged_json_agrees_with_jansson)
{
    static const char original[] = "{\"ab\": [1, -2.5, \"c\\n\\\"d\", true, {\"e\": null}],\n \"fgh\": {\"\": []}}";
    static const char noise[] = "{}[]\",:\\ \n&*<-u";
    random_seed(1);
    size_t compared = 0;
    for (int round = 0; round < 5000; round++) {
        AUTO_FREE char *text = xstrdup(original);
        for (uint64_t edits = 1 + random_below(2); edits > 0; edits--)
            text[random_below(sizeof(original) - 1)] = noise[random_below(sizeof(noise))];
        AUTO_JSON json_t *expected = json_loads(text, JSON_REJECT_DUPLICATES, NULL), *actual = NULL;
        AUTO_ERROR struct error *error = yaml_parse("in", slice_of_text(text), &actual);
        compared += expected != NULL;
        if (expected && !json_equal(actual, expected))
            fail_msg("%s: %s", text, error ? error->text : "another value");
    }
    assert_true(compared > 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_values_are_what_kubectl_makes_of_them),
        cmocka_unit_test(test_utf16_of_either_order),
        cmocka_unit_test(test_errors_give_the_line_and_the_cause),
        cmocka_unit_test(test_nesting_and_aliases_are_bounded),
        cmocka_unit_test(test_damaged_json_agrees_with_jansson),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
