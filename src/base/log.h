/* One line per event on stderr, as text or JSON. Safe on any thread. Whatever a message holds, it stays on its
 * line. A scope is a short name such as "xds", by which users filter. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

enum log_level { LOG_LEVEL_OFF, LOG_LEVEL_ERROR, LOG_LEVEL_WARN, LOG_LEVEL_INFO, LOG_LEVEL_DEBUG, LOG_LEVEL_TRACE };
enum log_style { LOG_STYLE_TEXT, LOG_STYLE_JSON };

void log_set_style(enum log_style style);
/* Lays "debug,access=off" (or Istio's "default:debug,access:none") over the filter, which starts as "info".
 * A bad list changes nothing. With `reset`, it is laid over the filter as log_filter_start left it. */
struct error *log_filter_start(const char *list) MUST_USE;
struct error *log_filter_change(const char *list, bool reset) MUST_USE;
void log_filter_describe(struct buffer *out);
bool log_enabled(enum log_level level, const char *scope);

void log_printf(enum log_level level, const char *scope, const char *format, ...) PRINTF_LIKE(3, 4);
#define log_error(scope, ...) log_printf(LOG_LEVEL_ERROR, scope, __VA_ARGS__)
#define log_warn(scope, ...) log_printf(LOG_LEVEL_WARN, scope, __VA_ARGS__)
#define log_info(scope, ...) log_printf(LOG_LEVEL_INFO, scope, __VA_ARGS__)
#define log_debug(scope, ...) log_printf(LOG_LEVEL_DEBUG, scope, __VA_ARGS__)
/* Logs and frees `error`, if there is one, and says whether there was. */
bool log_failure(enum log_level level, const char *scope, struct error *error);

/* Builds a line with fields at the end of `out`, for a caller that does its own writing. */
struct log_line {
    struct buffer *out;
    bool json;
    bool has_fields;
};
struct log_line log_line_begin(struct buffer *out, enum log_level level, const char *scope, const char *message);
void log_line_add_text(struct log_line *line, const char *key, const char *value);    /* An empty value is left out. */
void log_line_add_address(struct log_line *line, const char *key, const char *value); /* Not quoted in text. */
void log_line_add_number(struct log_line *line, const char *key, uint64_t value);
void log_line_end(struct log_line *line);
