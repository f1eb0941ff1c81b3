#include "../unit.h"

#include "control/writers/queue.h"
#include "net/loop.h"

#include <stdio.h>

enum { OBJECT_COUNT = 20 };

/* Stands in for a writer and its store. An object is named by its number. */
struct rig {
    struct {
        unsigned attempts;
        store_done_fn *done; /* While a write is under way. */
        void *token;
    } objects[OBJECT_COUNT];
    unsigned running;
};

static struct store_call *start_write(void *context, const char *name, store_done_fn *done, void *token)
{
    struct rig *rig = context;
    uint64_t number = 0;
    assert_true(slice_parse_uint(slice_of_text(name), OBJECT_COUNT - 1, &number));
    assert_null(rig->objects[number].done);
    rig->objects[number].attempts++;
    rig->objects[number].done = done;
    rig->objects[number].token = token;
    rig->running++;
    return (struct store_call *)rig;
}

static void finish_write(struct rig *rig, size_t number, int code)
{
    AUTO_ERROR struct error *error = code ? error_from_errno(code, "write") : NULL;
    rig->running--;
    TAKE_PTR(rig->objects[number].done)(rig->objects[number].token, error, NULL);
}

TEST(test_a_few_writes_run_at_once_and_failures_and_news_bring_one_more)
{
    AUTO(loop_free) struct event_base *loop = loop_new();
    struct write_counters counters = {0};
    const struct writer_inputs inputs = {.loop = loop, .counters = &counters};
    struct rig rig = {0};
    struct write_queue *queue = write_queue_new(&inputs, "write", start_write, &rig);
    for (int number = 0; number < 2 * OBJECT_COUNT; number++) {
        char name[16];
        snprintf(name, sizeof(name), "%d", number % OBJECT_COUNT);
        write_queue_add(queue, name);
    }
    event_base_loop(loop, EVLOOP_ONCE);
    assert_int_equal(rig.running, 8);
    finish_write(&rig, 0, EIO);
    finish_write(&rig, 1, ESTALE);
    write_queue_add(queue, "2");
    write_queue_add(queue, "2");

    while (counters.writes < OBJECT_COUNT + 1) {
        event_base_loop(loop, EVLOOP_ONCE);
        assert_true(rig.running <= 8);
        for (size_t number = 0; number < OBJECT_COUNT; number++) {
            if (rig.objects[number].done)
                finish_write(&rig, number, 0);
        }
    }
    for (size_t number = 0; number < OBJECT_COUNT; number++)
        assert_int_equal(rig.objects[number].attempts, number <= 2 ? 2 : 1);
    assert_int_equal(counters.failures, 1);
    write_queue_free(queue);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_few_writes_run_at_once_and_failures_and_news_bring_one_more),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
