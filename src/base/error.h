/* Errors that gain context on the way up. A function returns NULL for success; whoever decides what happens next
 * reports the error, once, and frees it. */
#pragma once

#include "base/memory.h"

#include <errno.h>

struct error {
    int code;   /* An errno value, for programs to branch on. EINVAL means that the input was at fault. */
    char *text; /* For people: "enrol pod shop/cart-0: open /run/netns/x: No such file or directory". */
};

struct error *error_new(int code, const char *format, ...) PRINTF_LIKE(2, 3) ALLOCATES;
/* The text ends in the system's description of `code`. */
struct error *error_from_errno(int code, const char *format, ...) PRINTF_LIKE(2, 3) ALLOCATES;
/* Puts "<context>: " in front of `cause` and returns it. Success (NULL) passes through. */
struct error *error_wrap(struct error *cause, const char *format, ...) PRINTF_LIKE(2, 3) MUST_USE;
void error_free(struct error *error); /* Accepts NULL. */

DEFINE_AUTO(struct error *, error_free)
#define AUTO_ERROR AUTO(error_free)

/* Returns from the calling function if `call` fails. */
#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        struct error *failure_ = (call);                                                                               \
        if (failure_)                                                                                                  \
            return failure_;                                                                                           \
    } while (0)
