#include "base/clock.h"

#include <stdio.h>
#include <time.h>

static int64_t read_clock(clockid_t id)
{
    struct timespec now;
    clock_gettime(id, &now);
    return SECONDS(now.tv_sec) + now.tv_nsec / 1000000;
}

int64_t clock_monotonic_ms(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

int64_t clock_wall_ms(void)
{
    return read_clock(CLOCK_REALTIME);
}

int64_t clock_uptime_ms(void)
{
    return read_clock(CLOCK_BOOTTIME);
}

int64_t clock_process_cpu_ms(void)
{
    return read_clock(CLOCK_PROCESS_CPUTIME_ID);
}

struct time_text time_to_text(int64_t wall_ms)
{
    struct time_text out = {""};
    time_t seconds = wall_ms / 1000;
    struct tm parts;
    if (!gmtime_r(&seconds, &parts) || strftime(out.text, sizeof(out.text), "%Y-%m-%dT%H:%M:%SZ", &parts) == 0)
        out.text[0] = '\0';
    return out;
}

static struct slice take_digits(struct slice *in)
{
    size_t len = 0;
    while (len < in->len && in->data[len] >= '0' && in->data[len] <= '9')
        len++;
    return slice_take_at_most(in, len);
}

/* Takes ".25", if it is there, as 0.25. */
static double take_fraction(struct slice *in)
{
    if (!slice_take_prefix(in, "."))
        return 0;
    struct slice digits = take_digits(in);
    double value = 0, scale = 1;
    for (size_t i = 0; i < digits.len && i < 9; i++) {
        value = value * 10 + (digits.data[i] - '0');
        scale *= 10;
    }
    return value / scale;
}

static bool take_part(struct slice *in, size_t width, int max, const char *separator, int *ret)
{
    struct slice digits;
    uint64_t value;
    if (!slice_take(in, width, &digits) || !slice_parse_uint(digits, (uint64_t)max, &value))
        return false;
    *ret = (int)value;
    return slice_take_prefix(in, separator);
}

static bool parse_zone(struct slice text, int64_t *ret_offset_ms)
{
    *ret_offset_ms = 0;
    if (slice_is(text, "Z"))
        return true;
    bool west = slice_take_prefix(&text, "-");
    int hours, minutes;
    if ((!west && !slice_take_prefix(&text, "+")) || !take_part(&text, 2, 23, ":", &hours) ||
        !take_part(&text, 2, 59, "", &minutes) || text.len > 0)
        return false;
    *ret_offset_ms = (west ? -1 : 1) * (HOURS(hours) + MINUTES(minutes));
    return true;
}

/* timegm moves a day such as 30 February into another month. */
static bool day_exists(const struct tm *parts)
{
    struct tm day = {.tm_year = parts->tm_year, .tm_mon = parts->tm_mon, .tm_mday = parts->tm_mday};
    timegm(&day);
    return day.tm_mon == parts->tm_mon;
}

bool time_parse(struct slice text, int64_t *ret_wall_ms)
{
    struct tm parts = {0};
    if (!take_part(&text, 4, 9999, "-", &parts.tm_year) || !take_part(&text, 2, 12, "-", &parts.tm_mon) ||
        !take_part(&text, 2, 31, "T", &parts.tm_mday) || !take_part(&text, 2, 23, ":", &parts.tm_hour) ||
        !take_part(&text, 2, 59, ":", &parts.tm_min) || !take_part(&text, 2, 60, "", &parts.tm_sec))
        return false;
    double fraction = take_fraction(&text);
    int64_t offset_ms;
    parts.tm_year -= 1900;
    parts.tm_mon -= 1;
    if (!day_exists(&parts) || !parse_zone(text, &offset_ms))
        return false;
    *ret_wall_ms = SECONDS(timegm(&parts)) + (int64_t)(fraction * 1000) - offset_ms;
    return true;
}

static bool take_unit(struct slice *in, double *ret_ms)
{
    static const struct {
        const char *name;
        double ms;
    } units[] = {
        {"ns", 1e-6}, {"us", 1e-3}, {"\u00b5s", 1e-3}, {"\u03bcs", 1e-3}, /* The micro sign, and the letter mu. */
        {"ms", 1},    {"s", 1e3},   {"m", 60e3},       {"h", 3600e3},
    };
    for (size_t i = 0; i < ARRAY_LEN(units); i++) {
        if (slice_take_prefix(in, units[i].name)) {
            *ret_ms = units[i].ms;
            return true;
        }
    }
    return false;
}

/* Either side of the point may be empty, but not both. */
static bool take_number(struct slice *in, double *ret)
{
    size_t before = in->len;
    struct slice digits = take_digits(in);
    double fraction = take_fraction(in);
    uint64_t whole = 0;
    if (digits.len > 0 ? !slice_parse_uint(digits, UINT64_MAX, &whole) : before - in->len <= strlen("."))
        return false;
    *ret = (double)whole + fraction;
    return true;
}

bool duration_parse(struct slice text, int64_t *ret_ms)
{
    static const double longest_ms = 9e12; /* Go's own bound, some 290 years. */
    double total = 0;
    if (slice_is(text, "0"))
        text = SLICE_LITERAL("0s");
    do {
        double count, unit_ms;
        if (!take_number(&text, &count) || !take_unit(&text, &unit_ms))
            return false;
        total += count * unit_ms;
    } while (text.len > 0);
    if (total > longest_ms)
        return false;
    *ret_ms = (int64_t)(total + 0.5);
    return true;
}

struct time_text duration_to_text(int64_t ms)
{
    static const struct {
        char letter;
        int64_t ms;
    } units[] = {{'d', HOURS(24)}, {'h', HOURS(1)}, {'m', MINUTES(1)}, {'s', SECONDS(1)}};
    size_t i = 0;
    while (i + 1 < ARRAY_LEN(units) && ms < 2 * units[i].ms)
        i++;
    struct time_text out;
    snprintf(out.text, sizeof(out.text), "%lld%c", (long long)(ms / units[i].ms), units[i].letter);
    return out;
}

struct time_text time_from_now(const char *time)
{
    struct time_text out = {""};
    int64_t then_ms, now_ms = clock_wall_ms();
    if (!time_parse(slice_of_text(time), &then_ms))
        return out;
    if (then_ms > now_ms)
        snprintf(out.text, sizeof(out.text), "in %.24s", duration_to_text(then_ms - now_ms).text);
    else
        snprintf(out.text, sizeof(out.text), "%.24s ago", duration_to_text(now_ms - then_ms).text);
    return out;
}
