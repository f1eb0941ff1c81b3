#include "../unit.h"

#include "base/hash.h"
#include "base/map.h"
#include "base/random.h"

enum { KEYS = 500 };

static void assert_holds_exactly(const struct map *map, const uint32_t keys[KEYS], const bool present[KEYS])
{
    size_t expected = 0, visited = 0;
    for (size_t i = 0; i < KEYS; i++) {
        assert_ptr_equal(map_get(map, slice_of(&keys[i], sizeof(keys[i]))), present[i] ? &keys[i] : NULL);
        expected += present[i];
    }
    MAP_FOR_EACH (uint32_t, key, map) {
        assert_true(present[*key]);
        visited++;
    }
    assert_int_equal(visited, expected);
    assert_int_equal(map->len, expected);
}

TEST(test_agrees_with_an_array_while_growing_and_shrinking)
{
    AUTO_MAP struct map map = {0};
    uint32_t keys[KEYS];
    bool present[KEYS] = {false};
    for (uint32_t i = 0; i < KEYS; i++)
        keys[i] = i;
    random_seed(1);
    for (size_t step = 0; step < 40000; step++) {
        size_t i = random_below(KEYS);
        bool put = random_below(100) < (step / 5000 % 2 ? 1 : 90);
        struct slice key = slice_of(&keys[i], sizeof(keys[i]));
        assert_ptr_equal(put ? map_put(&map, key, &keys[i]) : map_remove(&map, key), present[i] ? &keys[i] : NULL);
        present[i] = put;
        if (step % 250 == 0)
            assert_holds_exactly(&map, keys, present);
    }
}

TEST(test_a_replaced_entry_borrows_the_new_key)
{
    AUTO_MAP struct map map = {0};
    char old[] = "key", new[] = "key";
    assert_null(map_put_text(&map, old, old));
    assert_ptr_equal(map_put_text(&map, new, new), old);
    old[0] = 'x';
    assert_ptr_equal(map_get_text(&map, "key"), new);
    assert_null(map_get_text(&map, ""));
}

/* Python hashes bytes with SipHash-1-3 too: these come from PYTHONHASHSEED=0, which makes its key zero. */
TEST(test_the_stable_hash_never_changes)
{
    assert_int_equal(hash_stable(SLICE_LITERAL("a")), 0x407448d2b89b1813);
    assert_int_equal(hash_stable(SLICE_LITERAL("12345678")), 0x3489982430560a87);
    assert_int_equal(hash_stable(SLICE_LITERAL("default/reviews-v1")), 0x6f5902cd32ab5c5f);
    assert_int_not_equal(hash_for_table(SLICE_LITERAL("a")), hash_stable(SLICE_LITERAL("a")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_agrees_with_an_array_while_growing_and_shrinking),
        cmocka_unit_test(test_a_replaced_entry_borrows_the_new_key),
        cmocka_unit_test(test_the_stable_hash_never_changes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
