#include "../unit.h"
#include "base/multimap.h"
#include "base/random.h"

#include <stdbool.h>

TEST(test_agrees_with_an_array_as_it_grows_and_shrinks)
{
    enum { ITEMS = 500, HASHES = 40, STRIDE = 24 };
    static struct multimap_link links[ITEMS];
    static bool present[ITEMS];
    struct multimap map = {0};
    random_seed(1);
    for (int step = 0; step < 20000; step++) {
        size_t i = random_below(ITEMS), group = i % HASHES;
        bool growing = step / 5000 % 2 == 0;
        if (growing && !present[i])
            multimap_add(&map, &links[i], group * STRIDE, &present[i]);
        else if (!growing && present[i])
            multimap_remove(&map, &links[i]);
        present[i] = growing;

        size_t expected = 0, found = 0;
        for (size_t j = group; j < ITEMS; j += HASHES)
            expected += present[j];
        MULTIMAP_FOR_EACH (link, &map, group * STRIDE) {
            assert_true(*(const bool *)link->item && (size_t)(link - links) % HASHES == group);
            found++;
        }
        assert_int_equal(found, expected);
    }
    multimap_done(&map);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_agrees_with_an_array_as_it_grows_and_shrinks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
