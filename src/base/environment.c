#include "base/environment.h"

#include "base/clock.h"
#include "base/text.h"

void environment_text(const char *name, const char **value)
{
    *value = text_or(getenv(name), *value);
}

struct error *environment_bool(const char *name, bool *value)
{
    const char *text = getenv(name);
    if (!text_is_empty(text) && !text_parse_bool(text, value))
        return error_new(EINVAL, "%s=%s: expected true or false", name, text);
    return NULL;
}

struct error *environment_uint(const char *name, uint32_t min, uint32_t max, uint32_t *value)
{
    const char *text = getenv(name);
    if (text_is_empty(text))
        return NULL;
    uint64_t number;
    if (!slice_parse_uint(slice_of_text(text), max, &number) || number < min)
        return error_new(EINVAL, "%s=%s: expected a whole number from %u to %u", name, text, min, max);
    *value = (uint32_t)number;
    return NULL;
}

struct error *environment_duration(const char *name, int64_t *value_ms)
{
    const char *text = getenv(name);
    if (!text_is_empty(text) && !duration_parse(slice_of_text(text), value_ms))
        return error_new(EINVAL, "%s=%s: expected a duration such as 30s or 1h30m", name, text);
    return NULL;
}
