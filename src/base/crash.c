/* The handler allocates nothing and takes no lock. The unwinder is linked in, so its first use loads nothing, and it
 * finds its tables with _dl_find_object, which the C library documents as safe in a signal handler. */
#include "base/crash.h"

#include "base/slice.h"

#include <dlfcn.h>
#include <link.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>
#include <unwind.h>

enum { MAX_FRAMES = 48, MAX_BUILD_ID_LEN = 64, STDERR_WAIT_MS = 1000 };

static const struct {
    int number;
    const char *name;
} fatal_signals[] = {
    {SIGSEGV, "SIGSEGV"}, {SIGBUS, "SIGBUS"},   {SIGILL, "SIGILL"},
    {SIGFPE, "SIGFPE"},   {SIGABRT, "SIGABRT"}, {SIGTRAP, "SIGTRAP"},
};

static struct slice build_id;
static uint8_t signal_stack[64 * KIB];

/* No longer than a pipe takes in one piece. What does not fit is left out. */
struct report {
    char text[4 * KIB];
    size_t len;
    unsigned frames;
};

static void add_text(struct report *report, const char *text)
{
    for (; *text && report->len < sizeof(report->text); text++)
        report->text[report->len++] = *text;
}

static void add_hex(struct report *report, uint64_t value, unsigned digits)
{
    while (digits < 16 && value >> 4 * digits != 0)
        digits++;
    while (digits-- > 0)
        add_text(report, (char[]){"0123456789abcdef"[value >> 4 * digits & 0xf], '\0'});
}

/* The program has no name here, and the vDSO has no folder. On arm64 every signal's frame is in the vDSO. */
static const char *name_of(const struct link_map *object)
{
    const char *slash = strrchr(object->l_name, '/');
    if (slash)
        return slash + 1;
    return *object->l_name ? object->l_name : "lateen";
}

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *frame, void *context)
{
    struct report *report = context;
    int interrupted = 0;
    uintptr_t address = _Unwind_GetIPInfo(frame, &interrupted);
    if (address == 0 || report->frames++ == MAX_FRAMES)
        return _URC_END_OF_STACK;
    address -= !interrupted; /* A return address may belong to the line after the call. */
    struct dl_find_object found;
    const char *file = "?";
    if (_dl_find_object((void *)address, &found) == 0) { /* NOLINT(performance-no-int-to-ptr) */
        file = name_of(found.dlfo_link_map);
        address -= found.dlfo_link_map->l_addr;
    }
    add_text(report, "  at ");
    add_text(report, file);
    add_text(report, "+0x");
    add_hex(report, address, 1);
    add_text(report, "\n");
    return _URC_NO_REASON;
}

/* A reader that has stopped must not keep a broken process alive. */
static void send_report(struct report *report)
{
    if (poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, STDERR_WAIT_MS) == 1 &&
        write(STDERR_FILENO, report->text, report->len) > 0)
        report->len = 0;
}

static void on_fatal_signal(int number)
{
    struct report report = {0};
    add_text(&report, "lateen " LATEEN_VERSION " crashed with ");
    for (size_t i = 0; i < ARRAY_LEN(fatal_signals); i++)
        add_text(&report, fatal_signals[i].number == number ? fatal_signals[i].name : "");
    add_text(&report, ", build ID ");
    for (size_t i = 0; i < build_id.len; i++)
        add_hex(&report, build_id.data[i], 2);
    add_text(&report, "\n");
    send_report(&report); /* First, because a damaged stack can end the process while it is walked. */
    _Unwind_Backtrace(add_frame, &report);
    send_report(&report);
    raise(number);
    _exit(128 + number); /* The first process of a container is deaf to its own signals. */
}

static size_t padded(size_t len)
{
    return (len + 3) / 4 * 4;
}

static void read_notes(struct slice notes)
{
    ElfW(Nhdr) note;
    for (struct slice header, name, content; slice_take(&notes, sizeof(note), &header);) {
        memcpy(&note, header.data, sizeof(note));
        if (!slice_take(&notes, padded(note.n_namesz), &name) || !slice_take(&notes, padded(note.n_descsz), &content))
            return;
        if (note.n_type == NT_GNU_BUILD_ID && slice_equal(name, slice_of("GNU", 4)))
            build_id = slice_take_at_most(&content, min_size(note.n_descsz, MAX_BUILD_ID_LEN));
    }
}

static int find_build_id(struct dl_phdr_info *object, size_t size UNUSED, void *context UNUSED)
{
    for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
        if (segment->p_type == PT_NOTE) /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
            read_notes(slice_of((const void *)(object->dlpi_addr + segment->p_vaddr), segment->p_memsz));
    }
    return 1; /* The program itself comes first. */
}

void crash_reports_enable(void)
{
    dl_iterate_phdr(find_build_id, NULL);
    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof(signal_stack)}, NULL);
    const struct sigaction action = {.sa_handler = on_fatal_signal, .sa_flags = SA_ONSTACK | SA_RESETHAND | SA_NODEFER};
    for (size_t i = 0; i < ARRAY_LEN(fatal_signals); i++)
        sigaction(fatal_signals[i].number, &action, NULL);
}
