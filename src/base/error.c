#include "base/error.h"

#include <string.h>

static struct error *error_with_text(int code, char *text)
{
    struct error *error = NEW(struct error);
    error->code = code;
    error->text = text;
    return error;
}

struct error *error_new(int code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = xvasprintf(format, args);
    va_end(args);
    return error_with_text(code, text);
}

struct error *error_from_errno(int code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *context = xvasprintf(format, args);
    va_end(args);
    char scratch[128];
    return error_with_text(code, xasprintf("%s: %s", context, strerror_r(code, scratch, sizeof(scratch))));
}

struct error *error_wrap(struct error *cause, const char *format, ...)
{
    if (!cause)
        return NULL;
    va_list args;
    va_start(args, format);
    AUTO_FREE char *context = xvasprintf(format, args);
    va_end(args);
    AUTO_FREE char *inner = cause->text;
    cause->text = xasprintf("%s: %s", context, inner);
    return cause;
}

void error_free(struct error *error)
{
    if (!error)
        return;
    free(error->text);
    free(error);
}
