/* What every unit test includes. */
#pragma once

#include "base/error.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* cmocka needs the headers above. */
#include <cmocka.h>

#define TEST(name) static void name(void **state UNUSED)

#define assert_ok(call)                                                                                                \
    do {                                                                                                               \
        struct error *unexpected_ = (call);                                                                            \
        if (unexpected_)                                                                                               \
            fail_msg("%s: %s", #call, unexpected_->text);                                                              \
    } while (0)

/* `call` must fail with a text that contains `part`. */
#define assert_fails(call, part)                                                                                       \
    do {                                                                                                               \
        struct error *expected_ = (call);                                                                              \
        if (!expected_ || !strstr(expected_->text, part))                                                              \
            fail_msg("%s: expected \"%s\", got \"%s\"", #call, part, expected_ ? expected_->text : "success");         \
        error_free(expected_);                                                                                         \
    } while (0)
