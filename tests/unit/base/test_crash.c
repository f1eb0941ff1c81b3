#include "base/crash.h"
#include "base/thread.h"
#include "tests/unit/child.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>

static void prepare(void)
{
    prctl(PR_SET_DUMPABLE, 0);
    crash_reports_enable();
}

static int touch_forbidden_page(void)
{
    prepare();
    return *(volatile int *)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

/* This clock is read without entering the kernel, whatever the machine's clock source. */
static int fault_in_the_vdso(void)
{
    prepare();
    return clock_gettime(CLOCK_MONOTONIC_COARSE, mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

static int give_up(void)
{
    prepare();
    abort();
}

/* On arm64, a trap instruction gives this signal. */
static void *trap(void *argument UNUSED)
{
    raise(SIGTRAP);
    return NULL;
}

static int trap_on_a_thread(void)
{
    prepare();
    pthread_t thread;
    AUTO_ERROR struct error *error = thread_start(&thread, "trap", trap, NULL);
    return error ? EXIT_FAILURE : pthread_join(thread, NULL);
}

static void assert_reported(int (*crash)(void), int signal_number, const char *heading)
{
    AUTO_BUFFER struct buffer output = {0};
    int status = run_in_child(crash, &output);
    assert_true(WIFSIGNALED(status));
    assert_int_equal(WTERMSIG(status), signal_number);
    struct slice rest = buffer_slice(&output), build_id = {0};
    assert_true(slice_take_prefix(&rest, heading) && slice_take_until(&rest, '\n', &build_id));
    assert_true(build_id.len >= 16);
    assert_non_null(strstr(buffer_text(&output), "\n  at lateen+0x"));
    /* The walk has come through the signal's frame, to what called the test. */
    assert_non_null(strstr(buffer_text(&output), "\n  at libcmocka.so"));
}

TEST(test_a_fault_is_reported_and_still_fatal)
{
    assert_reported(touch_forbidden_page, SIGSEGV, "lateen " LATEEN_VERSION " crashed with SIGSEGV, build ID ");
}

TEST(test_an_abort_is_reported_and_still_fatal)
{
    assert_reported(give_up, SIGABRT, "lateen " LATEEN_VERSION " crashed with SIGABRT, build ID ");
}

TEST(test_a_trap_on_another_thread_is_reported)
{
    AUTO_BUFFER struct buffer output = {0};
    int status = run_in_child(trap_on_a_thread, &output);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGTRAP);
    assert_non_null(strstr(buffer_text(&output), "crashed with SIGTRAP"));
}

TEST(test_the_kernels_code_is_not_taken_for_the_programs)
{
    AUTO_BUFFER struct buffer output = {0};
    if (!WIFSIGNALED(run_in_child(fault_in_the_vdso, &output)))
        skip(); /* Under qemu-user it is a system call, which fails. */
    assert_non_null(strstr(buffer_text(&output), "\n  at linux-vdso.so.1+0x"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_fault_is_reported_and_still_fatal),
        cmocka_unit_test(test_an_abort_is_reported_and_still_fatal),
        cmocka_unit_test(test_a_trap_on_another_thread_is_reported),
        cmocka_unit_test(test_the_kernels_code_is_not_taken_for_the_programs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
