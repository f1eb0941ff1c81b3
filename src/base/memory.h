/* Allocation and scope-bound cleanup.
 *
 * A failed allocation aborts. That is sound only because every size that a peer or a file chooses is checked
 * against a named limit first. */
#pragma once

#include "base/macros.h"

#include <stdarg.h>
#include <stdlib.h>

#define ALLOCATES __attribute__((returns_nonnull, warn_unused_result))

void *xmalloc(size_t size) ALLOCATES;
void *xcalloc(size_t count, size_t size) ALLOCATES;
void *xreallocarray(void *old, size_t count, size_t size) ALLOCATES;
void *xmemdup(const void *data, size_t size) ALLOCATES;
char *xstrdup(const char *text) ALLOCATES;
char *xasprintf(const char *format, ...) PRINTF_LIKE(1, 2) ALLOCATES;
char *xvasprintf(const char *format, va_list args) PRINTF_LIKE(1, 0) ALLOCATES;
/* For a library's constructor, whose only failure is a lack of memory. */
void *must_allocate(void *pointer) ALLOCATES;
/* Returns freed memory to the kernel, after a job that took much of it. Its time grows with the heap. */
void memory_give_back(void);

#define NEW(type) ((type *)xcalloc(1, sizeof(type)))

/* After DEFINE_AUTO(struct pod *, pod_free), a variable declared `AUTO(pod_free) struct pod *pod = ...` is
 * released when it leaves its scope, unless it is NULL. */
#define DEFINE_AUTO(type, release)                                                                                     \
    static inline UNUSED void release##_at_scope_end(type *variable)                                                   \
    {                                                                                                                  \
        if (*variable)                                                                                                 \
            release(*variable);                                                                                        \
    }
#define AUTO(release) __attribute__((cleanup(release##_at_scope_end)))

static inline void free_at_scope_end(void *variable)
{
    free(*(void **)variable);
}
#define AUTO_FREE AUTO(free)

/* Moves a pointer out of a variable and leaves NULL behind. */
#define TAKE_PTR(variable)                                                                                             \
    __extension__({                                                                                                    \
        __typeof__(variable) taken_ = (variable);                                                                      \
        (variable) = NULL;                                                                                             \
        taken_;                                                                                                        \
    })
