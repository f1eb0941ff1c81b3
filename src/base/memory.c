#include "base/memory.h"

#include <malloc.h>
#include <stdio.h>
#include <string.h>

void *must_allocate(void *pointer)
{
    if (!pointer) {
        fputs("lateen: out of memory\n", stderr);
        abort();
    }
    return pointer;
}

void *xmalloc(size_t size)
{
    return must_allocate(malloc(max_size(size, 1)));
}

void *xcalloc(size_t count, size_t size)
{
    return must_allocate(calloc(max_size(count, 1), max_size(size, 1)));
}

void *xreallocarray(void *old, size_t count, size_t size)
{
    return must_allocate(reallocarray(old, max_size(count, 1), max_size(size, 1)));
}

void *xmemdup(const void *data, size_t size)
{
    void *copy = xmalloc(size);
    if (size > 0)
        memcpy(copy, data, size);
    return copy;
}

char *xstrdup(const char *text)
{
    return must_allocate(strdup(text));
}

char *xvasprintf(const char *format, va_list args)
{
    char *text = NULL;
    return must_allocate(vasprintf(&text, format, args) < 0 ? NULL : text);
}

char *xasprintf(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = xvasprintf(format, args);
    va_end(args);
    return text;
}

void memory_give_back(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}
