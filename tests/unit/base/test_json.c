#include "../unit.h"

#include "base/json.h"

TEST(test_readers_treat_wrong_types_as_absent)
{
    AUTO_JSON json_t *pod = NULL;
    assert_ok(json_parse(SLICE_LITERAL("{\"spec\": {\"node\": \"n1\", \"port\": 80, \"none\": null}}"), &pod));
    assert_string_equal(JSON_TEXT(pod, "spec", "node"), "n1");
    assert_string_equal(JSON_TEXT(pod, "spec", "port"), "");
    assert_null(JSON_AT(pod, "spec", "none"));
    assert_null(JSON_AT(pod, "spec", "node", "deeper"));
    assert_null(JSON_AT(NULL, "spec"));
}

TEST(test_ensuring_an_object_keeps_one_that_exists)
{
    AUTO_JSON json_t *root = json_pack("{s:{s:i},s:n}", "a", "kept", 1, "b");
    json_ensure_object(json_ensure_object(root, "a"), "new");
    json_ensure_object(root, "b");
    AUTO_BUFFER struct buffer out = {0};
    json_add_to_buffer(&out, root, JSON_COMPACT | JSON_SORT_KEYS);
    assert_string_equal(buffer_text(&out), "{\"a\":{\"kept\":1,\"new\":{}},\"b\":{}}");
}

TEST(test_ambiguous_documents_are_refused)
{
    json_t *value = NULL;
    assert_fails(json_parse(SLICE_LITERAL("{\"a\": 1,\n\"a\": 2}"), &value), "line 2: duplicate object key");
    assert_fails(json_parse(SLICE_LITERAL("[\"a\\u0000b\"]"), &value), "\\u0000");
    assert_fails(json_parse(SLICE_LITERAL("{} {}"), &value), "end of file expected");
    assert_fails(json_parse((struct slice){0}, &value), "line 1");
    assert_null(value);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_readers_treat_wrong_types_as_absent),
        cmocka_unit_test(test_ensuring_an_object_keeps_one_that_exists),
        cmocka_unit_test(test_ambiguous_documents_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
