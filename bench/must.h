/* The benchmark's programs end at their first failure. */
#pragma once

#include "base/error.h"

#include <err.h>

/* For a system call. Returns its result. */
static inline int must(int result, const char *what)
{
    if (result < 0)
        err(1, "%s", what);
    return result;
}

static inline void must_succeed(struct error *error)
{
    if (error)
        errx(1, "%s", error->text);
}
