#include "support.h"

#include "../isolation.h"

json_t *yaml(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);
    json_t *value = NULL;
    assert_ok(yaml_parse(text, slice_of_text(text), &value));
    return value;
}

void assert_json(const json_t *actual, const char *expected_yaml)
{
    AUTO_JSON json_t *expected = yaml("%s", expected_yaml);
    if (json_equal(actual ? actual : json_null(), expected))
        return;
    AUTO_BUFFER struct buffer text = {0};
    json_add_to_buffer(&text, actual, JSON_SORT_KEYS);
    fail_msg("expected %s\n but got %s", expected_yaml, buffer_text(&text));
}

int enter_empty_directory(void **state)
{
    *state = xstrdup("/tmp/lateen-test-XXXXXX");
    return mkdtemp(*state) ? chdir(*state) : -1;
}

int leave_empty_directory(void **state)
{
    AUTO_FREE char *directory = *state;
    return nftw(directory, remove_isolated_file, 8, FTW_DEPTH | FTW_PHYS);
}

void write_text(const char *path, const char *text)
{
    assert_ok(file_replace(path, slice_of_text(text), 0600, FILE_VOLATILE));
}
