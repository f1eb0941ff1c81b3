#include "proxy/settings/workers.h"

#include "base/file.h"
#include "base/text.h"

#include <sched.h>
#include <unistd.h>

enum {
    MILLI = 1000,
    MAX_CORES = 1 << 20,
    /* With no limit, a small machine is used whole, and a large one is mostly left to its pods. */
    WORKERS_ON_ANY_MACHINE = 4,
    CORES_PER_WORKER = 4,
};

static uint32_t divide_rounding_up(uint64_t dividend, uint32_t divisor)
{
    return (uint32_t)((dividend + divisor - 1) / divisor);
}

uint32_t cpu_quota_parse(struct slice text)
{
    struct slice quota_text;
    uint64_t quota, period;
    if (!slice_take_until(&text, ' ', &quota_text) || !slice_parse_uint(slice_trim(quota_text), UINT32_MAX, &quota) ||
        !slice_parse_uint(slice_trim(text), UINT32_MAX, &period) || period == 0 || quota / period > MAX_CORES)
        return 0;
    return divide_rounding_up(quota * MILLI, (uint32_t)period);
}

/* A file that is missing, as one of the two cgroup versions always is, sets no limit. */
static void append_file(const char *directory, const char *name, struct buffer *out)
{
    AUTO_FREE char *path = xasprintf("%s/%s", directory, name);
    error_free(file_read(path, 64 * KIB, out));
}

static uint32_t limit_of_cgroup(const char *directory)
{
    AUTO_BUFFER struct buffer text = {0};
    append_file(directory, "cpu.max", &text);
    if (text.len == 0) {
        append_file(directory, "cpu.cfs_quota_us", &text);
        buffer_add_byte(&text, ' ');
        append_file(directory, "cpu.cfs_period_us", &text);
    }
    return cpu_quota_parse(buffer_slice(&text));
}

/* The tightest limit from this process's cgroup up to the root that it can see. */
static uint32_t limit_of_process(void)
{
    static const char root[] = "/sys/fs/cgroup";
    AUTO_BUFFER struct buffer memberships = {0}, directory = {0};
    append_file("/proc/self", "cgroup", &memberships);
    buffer_add_text(&directory, root);
    for (struct slice rest = buffer_slice(&memberships), line; slice_take_field(&rest, '\n', &line);) {
        if (slice_take_prefix(&line, "0::"))
            buffer_add(&directory, line);
    }
    uint32_t tightest = limit_of_cgroup("/sys/fs/cgroup/cpu");
    while (directory.len >= strlen(root)) {
        uint32_t limit = limit_of_cgroup(buffer_text(&directory));
        if (limit > 0 && (tightest == 0 || limit < tightest))
            tightest = limit;
        buffer_truncate(&directory, (size_t)(strrchr(buffer_text(&directory), '/') - buffer_text(&directory)));
    }
    return tightest;
}

struct cpu_supply cpu_supply_measure(void)
{
    cpu_set_t allowed;
    long cores =
        sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
    return (struct cpu_supply){.cores = cores > 0 ? (uint32_t)cores : 1, .limit_milli = limit_of_process()};
}

/* A Kubernetes quantity of CPU ("2", "1.5", "500m"), rounded up to whole cores. */
static bool parse_cores(struct slice text, uint32_t *ret)
{
    uint64_t number, fraction = 0;
    if (slice_take_suffix(&text, "m")) {
        if (!slice_parse_uint(text, (uint64_t)MAX_CORES * MILLI, &number))
            return false;
        *ret = divide_rounding_up(number, MILLI);
        return true;
    }
    struct slice whole = text;
    if (slice_take_until(&text, '.', &whole) && !slice_parse_uint(text, UINT64_MAX, &fraction))
        return false;
    if (!slice_parse_uint(whole, MAX_CORES, &number))
        return false;
    *ret = (uint32_t)number + (fraction > 0);
    return true;
}

static struct error *environment_cores(const char *name, uint32_t *cores)
{
    const char *text = getenv(name);
    if (!text_is_empty(text) && !parse_cores(slice_of_text(text), cores))
        return error_new(EINVAL, "%s=%s: expected a quantity of CPU such as 2, 1.5 or 500m", name, text);
    return NULL;
}

static struct error *parse_thread_count(const char *text, uint32_t cores, uint32_t *ret)
{
    struct slice digits = slice_of_text(text);
    bool is_share = slice_take_suffix(&digits, "%");
    uint64_t number;
    if (!slice_parse_uint(digits, is_share ? 100 : MAX_WORKERS, &number) || (is_share && number == 0))
        return error_new(EINVAL,
                         "ZTUNNEL_WORKER_THREADS=%s: expected a count up to %d, 1%% to 100%%, or 0 for all cores", text,
                         MAX_WORKERS);
    if (is_share)
        number = divide_rounding_up(number * cores, 100);
    *ret = number > 0 ? (uint32_t)number : cores;
    return NULL;
}

struct error *workers_choose(struct cpu_supply supply, uint32_t *ret)
{
    uint32_t cores = 0, limit = divide_rounding_up(supply.limit_milli, MILLI), request = 0, workers = 0;
    TRY(environment_cores("ZTUNNEL_CPU_LIMIT", &cores));
    TRY(environment_cores("ZTUNNEL_RESOURCE_CPU_LIMIT", &limit));
    TRY(environment_cores("ZTUNNEL_RESOURCE_CPU_REQUEST", &request));
    if (cores == 0 || cores > supply.cores)
        cores = supply.cores;

    const char *count = getenv("ZTUNNEL_WORKER_THREADS");
    if (!text_is_empty(count)) {
        TRY(parse_thread_count(count, limit > 0 ? min_size(limit, cores) : cores, &workers));
    } else {
        size_t share = max_size(divide_rounding_up(cores, CORES_PER_WORKER), WORKERS_ON_ANY_MACHINE);
        workers = min_size(max_size(limit > 0 ? limit : share, request), cores);
    }
    *ret = min_size(workers, MAX_WORKERS);
    return NULL;
}
