/* How the control plane and the agent are told what to log. */
#pragma once

#include "base/log.h"
#include "cli/command.h"

/* Zeroed is the default. */
struct log_flags {
    const char *filter;
    bool as_json;
};

/* clang-format off */
#define LOG_FLAGS(flags)                                                                                               \
    {"log-level", 0, "LEVELS", "Such as debug, or info,SCOPE=debug (default info)", .text = &(flags)->filter,          \
     .istio_name = "log_output_level"},                                                                                \
    {"log-json", 0, NULL, "Log as JSON", .boolean = &(flags)->as_json, .istio_name = "log_as_json"}
/* clang-format on */

static inline MUST_USE struct error *log_flags_apply(const struct log_flags *flags)
{
    log_set_style(flags->as_json ? LOG_STYLE_JSON : LOG_STYLE_TEXT);
    return error_wrap(log_filter_start(flags->filter ? flags->filter : "info"), "--log-level");
}
