#include "../unit.h"

#include "base/arena.h"

TEST(test_allocations_are_zeroed_aligned_and_apart)
{
    enum { COUNT = 200 };
    AUTO_ARENA struct arena arena = {0};
    uint8_t *pieces[COUNT];
    static uint8_t expected[COUNT * COUNT * 2];
    for (size_t i = 0; i < COUNT; i++) {
        pieces[i] = arena_alloc(&arena, i * i + 1, 2);
        assert_int_equal((uintptr_t)pieces[i] % sizeof(void *), 0);
        assert_memory_equal(pieces[i], expected, (i * i + 1) * 2);
        memset(pieces[i], (int)i, (i * i + 1) * 2);
    }
    for (size_t i = 0; i < COUNT; i++) {
        memset(expected, (int)i, (i * i + 1) * 2);
        assert_memory_equal(pieces[i], expected, (i * i + 1) * 2);
    }
}

TEST(test_text_and_reuse)
{
    AUTO_ARENA struct arena arena = {0};
    assert_string_equal(arena_dup(&arena, slice_of("abcdefghi", 8)), "abcdefgh");
    arena_done(&arena);
    assert_string_equal(arena_dup(&arena, (struct slice){0}), "");
    assert_string_equal(arena_printf(&arena, "%s/%d", "a", 1), "a/1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_allocations_are_zeroed_aligned_and_apart),
        cmocka_unit_test(test_text_and_reuse),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
