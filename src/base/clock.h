/* Time, in milliseconds. Safe on any thread. */
#pragma once

#include "base/slice.h"

#define SECONDS(count) ((int64_t)(count)*1000)
#define MINUTES(count) (SECONDS(count) * 60)
#define HOURS(count) (MINUTES(count) * 60)

int64_t clock_monotonic_ms(void);
int64_t clock_wall_ms(void);   /* Since 1970; it can step. */
int64_t clock_uptime_ms(void); /* Since the boot, with any time asleep. */
int64_t clock_process_cpu_ms(void);

struct time_text {
    char text[32];
};
/* RFC 3339 in UTC, in whole seconds: "2030-01-02T03:04:05Z". */
struct time_text time_to_text(int64_t wall_ms);
/* RFC 3339, with any fraction and offset. */
bool time_parse(struct slice text, int64_t *ret_wall_ms);
/* For people, in its largest unit: "45s", "3m", "23h", "9d". */
struct time_text duration_to_text(int64_t ms);
/* "in 3m" or "5s ago" for a time in RFC 3339, and "" for anything else. */
struct time_text time_from_now(const char *time);
/* Go's syntax without a sign: "5s", "1h30m", "1.5s", "250ms", "0". */
bool duration_parse(struct slice text, int64_t *ret_ms);
