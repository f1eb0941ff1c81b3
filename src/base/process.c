#include "base/process.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/metrics.h"

#include <dirent.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* Numbered as in proc(5). */
enum stat_field { STAT_STATE = 3, STAT_START_TICKS = 22, STAT_VIRTUAL_BYTES = 23, STAT_RESIDENT_PAGES = 24 };

struct error *process_raise_file_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0 ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) < 0)
        return error_from_errno(errno, "raise the limit on open files");
    return NULL;
}

static void write_gauge(struct buffer *out, const char *name, const char *help, uint64_t value)
{
    metrics_write_single(out, &(struct metric){name, METRIC_GAUGE, help}, value);
}

/* Zero if unknown. */
static uint64_t count_open_files(void)
{
    /* Since Linux 6.2 the directory's size is the count, which spares a walk over every connection. */
    struct stat status;
    if (stat("/proc/self/fd", &status) == 0 && status.st_size > 0)
        return (uint64_t)status.st_size;
    DIR *directory = opendir("/proc/self/fd");
    if (!directory)
        return 0;
    uint64_t count = 0;
    for (const struct dirent *entry; (entry = readdir(directory));)
        count += entry->d_name[0] != '.';
    closedir(directory);
    return count - 1; /* The directory's own. */
}

static bool read_stat_field(const struct buffer *stat, enum stat_field wanted, uint64_t *ret)
{
    /* The second field is the program's name, which may hold anything, in parentheses. */
    struct slice rest = slice_of_text(strrchr(buffer_text(stat), ')')), field;
    slice_take_prefix(&rest, ") ");
    for (unsigned number = STAT_STATE; slice_take_field(&rest, ' ', &field); number++) {
        if (number == wanted)
            return slice_parse_uint(field, UINT64_MAX, ret);
    }
    return false;
}

void process_write_metrics(struct buffer *out)
{
    static const struct metric cpu = {"process_cpu_seconds", METRIC_COUNTER, "User and system CPU time."};
    long long cpu_ms = clock_process_cpu_ms();
    metrics_write_header(out, &cpu);
    buffer_printf(out, "%s_total %lld.%03lld\n", cpu.name, cpu_ms / 1000, cpu_ms % 1000);

    uint64_t value = count_open_files();
    if (value > 0)
        write_gauge(out, "process_open_fds", "Open file descriptors.", value);
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        write_gauge(out, "process_max_fds", "The limit on open file descriptors.", limit.rlim_cur);

    AUTO_BUFFER struct buffer stat = {0};
    error_free(file_read("/proc/self/stat", 4 * KIB, &stat));
    if (read_stat_field(&stat, STAT_RESIDENT_PAGES, &value))
        write_gauge(out, "process_resident_memory_bytes", "Resident memory.", value * sysconf(_SC_PAGESIZE));
    if (read_stat_field(&stat, STAT_VIRTUAL_BYTES, &value))
        write_gauge(out, "process_virtual_memory_bytes", "Virtual memory.", value);
    if (read_stat_field(&stat, STAT_START_TICKS, &value)) {
        int64_t booted_ms = clock_wall_ms() - clock_uptime_ms();
        write_gauge(out, "process_start_time_seconds", "When the process started, since 1970.",
                    booted_ms / 1000 + value / sysconf(_SC_CLK_TCK));
    }
}
