/* JSON for test tables, written with single quotes so that it needs no backslashes. */
#pragma once

#include "unit.h"

#include "base/json.h"

/* The caller frees the result. */
static inline char *requote(const char *text)
{
    char *copy = xstrdup(text);
    for (char *at = copy; (at = strchr(at, '\''));)
        *at = '"';
    return copy;
}

static inline json_t *quoted_json(const char *text)
{
    AUTO_FREE char *requoted = requote(text);
    json_t *value = NULL;
    assert_ok(json_parse(slice_of_text(requoted), &value));
    return value;
}
