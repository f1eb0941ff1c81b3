#include "support.h"

#include "base/clock.h"
#include "kube/api/progress.h"

/* The script has a letter for each outcome, in the order of the enum; "H" is a stream that ended after a long life.
 * A "~" in the result is a pause, and a "!" says that the kind became absent. */
static char *play(const char *script)
{
    static const char letters[] = "mcenf", *const requests[] = {"list", "page", "watch", "check"};
    struct watch_progress progress = watch_progress_start(1);
    struct buffer out = {0};
    for (; *script; script++) {
        enum watch_outcome outcome =
            *script == 'H' ? WATCH_COMPLETE : (enum watch_outcome)(strchr(letters, *script) - letters);
        struct watch_step step = watch_progress_step(&progress, outcome, *script == 'H' ? MINUTES(5) : 0);
        buffer_printf(&out, "%s%s%s%s%s%s", out.len ? " " : "", step.became_absent ? "!" : "", step.delay_ms ? "~" : "",
                      requests[progress.request], progress.is_unpaged ? "-all" : "",
                      progress.version_age ? "-old" : "");
    }
    return buffer_take_text(&out);
}

TEST(test_paths)
{
    static const char *const cases[][2] = {
        {"mmcH", "page page watch watch"},
        {"cc", "watch ~watch"},
        {"fmfcf", "~list page ~page watch ~watch"},
        {"ce", "watch ~list"},
        {"mefce", "page ~list-all ~list-all watch ~list"},
        {"ncn", "list-old watch-old ~list"},
        {"nncnc", "list-old check !~list ~list watch"},
        {"nncnnnnnnn", "list-old check !~list ~list ~list ~list ~list ~list list-old ~list"},
        {"nnfnn", "list-old check ~list list-old check"},
        {"nnccnnnc", "list-old check !~list watch ~list list-old check !~list"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        AUTO_FREE char *steps = play(cases[i][0]);
        assert_string_equal(steps, cases[i][1]);
    }
}

TEST(test_only_a_lasting_stream_resets_the_pause)
{
    struct watch_progress progress = watch_progress_start(0);
    int64_t delay_ms = 0;
    for (int i = 0; i < 10; i++) {
        watch_progress_step(&progress, WATCH_COMPLETE, MINUTES(1));
        delay_ms = watch_progress_step(&progress, WATCH_EXPIRED, 1).delay_ms;
    }
    assert_in_range(delay_ms, SECONDS(12), SECONDS(18));
    watch_progress_step(&progress, WATCH_COMPLETE, 0);
    assert_in_range(watch_progress_step(&progress, WATCH_FAILED, MINUTES(1)).delay_ms, 200, 300);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_paths),
        cmocka_unit_test(test_only_a_lasting_stream_resets_the_pause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
