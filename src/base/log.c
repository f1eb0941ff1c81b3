#include "base/log.h"

#include "base/file.h"
#include "base/text.h"

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

/* Above the number of scopes that exist, with room for those of the Istio parts. */
enum { LOG_MAX_SCOPES = 64, LOG_MAX_SCOPE_LEN = 63 };

struct filter {
    enum log_level fallback;
    size_t len;
    struct {
        char scope[LOG_MAX_SCOPE_LEN + 1];
        enum log_level level;
    } rules[LOG_MAX_SCOPES];
};

static const char *const level_names[] = {"off", "error", "warn", "info", "debug", "trace"};

static pthread_mutex_t filter_lock = PTHREAD_MUTEX_INITIALIZER;
static struct filter filter = {.fallback = LOG_LEVEL_INFO}, first_filter = {.fallback = LOG_LEVEL_INFO};
/* Levels outside these two are settled without the lock. */
static _Atomic enum log_level quietest = LOG_LEVEL_INFO, loudest = LOG_LEVEL_INFO;
static _Atomic enum log_style chosen_style;

void log_set_style(enum log_style style)
{
    chosen_style = style;
}

static bool parse_level(struct slice name, enum log_level *ret)
{
    if (slice_is(name, "none"))
        name = SLICE_LITERAL("off");
    for (size_t i = 0; i < ARRAY_LEN(level_names); i++) {
        if (slice_is_ignoring_case(name, level_names[i])) {
            *ret = (enum log_level)i;
            return true;
        }
    }
    return false;
}

static struct error *add_rule(struct filter *to, struct slice rule)
{
    struct slice scope = {0}, name = rule;
    if (!slice_take_until(&name, '=', &scope))
        slice_take_until(&name, ':', &scope);
    enum log_level level;
    if (!parse_level(name, &level))
        return error_new(EINVAL, "\"%.*s\" is not a log level; use off, error, warn, info, debug or trace",
                         SLICE_ARGS(name));
    if (scope.len == 0 || slice_is(scope, "default") || slice_is(scope, "all")) {
        to->fallback = level;
        return NULL;
    }
    size_t i = 0;
    while (i < to->len && !slice_is(scope, to->rules[i].scope))
        i++;
    if (i == LOG_MAX_SCOPES || !slice_copy_text(scope, to->rules[i].scope, sizeof(to->rules[i].scope)))
        return error_new(EINVAL, "a log filter holds at most %d scopes of %d bytes", LOG_MAX_SCOPES, LOG_MAX_SCOPE_LEN);
    to->rules[i].level = level;
    to->len = max_size(to->len, i + 1);
    return NULL;
}

static void install_filter(const struct filter *next)
{
    filter = *next;
    enum log_level low = filter.fallback, high = filter.fallback;
    for (size_t i = 0; i < filter.len; i++) {
        low = filter.rules[i].level < low ? filter.rules[i].level : low;
        high = filter.rules[i].level > high ? filter.rules[i].level : high;
    }
    quietest = low;
    loudest = high;
}

struct error *log_filter_change(const char *list, bool reset)
{
    pthread_mutex_lock(&filter_lock);
    struct filter next = reset ? first_filter : filter;
    struct error *error = NULL;
    for (struct slice rest = slice_of_text(list), rule; !error && slice_take_field(&rest, ',', &rule);) {
        rule = slice_trim(rule);
        if (rule.len > 0)
            error = add_rule(&next, rule);
    }
    if (!error)
        install_filter(&next);
    pthread_mutex_unlock(&filter_lock);
    return error;
}

struct error *log_filter_start(const char *list)
{
    TRY(log_filter_change(list, false));
    pthread_mutex_lock(&filter_lock);
    first_filter = filter;
    pthread_mutex_unlock(&filter_lock);
    return NULL;
}

void log_filter_describe(struct buffer *out)
{
    pthread_mutex_lock(&filter_lock);
    for (size_t i = 0; i < filter.len; i++)
        buffer_printf(out, "%s=%s,", filter.rules[i].scope, level_names[filter.rules[i].level]);
    buffer_add_text(out, level_names[filter.fallback]);
    pthread_mutex_unlock(&filter_lock);
}

bool log_enabled(enum log_level level, const char *scope)
{
    if (level > loudest)
        return false;
    if (level <= quietest)
        return true;
    pthread_mutex_lock(&filter_lock);
    enum log_level threshold = filter.fallback;
    for (size_t i = 0; i < filter.len; i++) {
        if (strcmp(filter.rules[i].scope, scope) == 0)
            threshold = filter.rules[i].level;
    }
    pthread_mutex_unlock(&filter_lock);
    return level <= threshold;
}

static void add_timestamp(struct buffer *out)
{
    struct timespec now;
    struct tm parts;
    clock_gettime(CLOCK_REALTIME, &now);
    gmtime_r(&now.tv_sec, &parts);
    buffer_printf(out, "%04d-%02d-%02dT%02d:%02d:%02d.%06ldZ", parts.tm_year + 1900, parts.tm_mon + 1, parts.tm_mday,
                  parts.tm_hour, parts.tm_min, parts.tm_sec, now.tv_nsec / 1000);
}

struct log_line log_line_begin(struct buffer *out, enum log_level level, const char *scope, const char *message)
{
    struct log_line line = {.out = out, .json = chosen_style == LOG_STYLE_JSON};
    if (line.json) {
        buffer_printf(out, "{\"level\":\"%s\",\"time\":\"", level_names[level]);
        add_timestamp(out);
        buffer_printf(out, "\",\"scope\":\"%s\",\"message\":", scope);
        text_add_quoted(out, slice_of_text(message));
    } else {
        add_timestamp(out);
        buffer_printf(out, "\t%s\t%s\t", level_names[level], scope);
        text_add_printable(out, slice_of_text(message));
    }
    return line;
}

static void add_key(struct log_line *line, const char *key)
{
    const char *text_separator = line->has_fields ? " " : "\t";
    buffer_add_text(line->out, line->json ? ",\"" : text_separator);
    buffer_add_text(line->out, key);
    buffer_add_text(line->out, line->json ? "\":" : "=");
    line->has_fields = true;
}

void log_line_add_text(struct log_line *line, const char *key, const char *value)
{
    if (text_is_empty(value))
        return;
    add_key(line, key);
    text_add_quoted(line->out, slice_of_text(value));
}

void log_line_add_address(struct log_line *line, const char *key, const char *value)
{
    if (line->json || text_is_empty(value) || strpbrk(value, " \"=")) {
        log_line_add_text(line, key, value);
        return;
    }
    add_key(line, key);
    text_add_printable(line->out, slice_of_text(value));
}

void log_line_add_number(struct log_line *line, const char *key, uint64_t value)
{
    add_key(line, key);
    buffer_add_decimal(line->out, value);
}

void log_line_end(struct log_line *line)
{
    buffer_add_text(line->out, line->json ? "}\n" : "\n");
}

void log_printf(enum log_level level, const char *scope, const char *format, ...)
{
    if (!log_enabled(level, scope))
        return;
    int saved_errno = errno;
    va_list args;
    va_start(args, format);
    AUTO_FREE char *message = xvasprintf(format, args);
    va_end(args);
    AUTO_BUFFER struct buffer out = {0};
    struct log_line line = log_line_begin(&out, level, scope, message);
    log_line_end(&line);
    error_free(file_write_fd(STDERR_FILENO, "the log", buffer_slice(&out))); /* There is nowhere to report it. */
    errno = saved_errno;
}

bool log_failure(enum log_level level, const char *scope, struct error *error)
{
    if (!error)
        return false;
    log_printf(level, scope, "%s", error->text);
    error_free(error);
    return true;
}
