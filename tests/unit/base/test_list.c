#include "../unit.h"

#include "base/list.h"

struct item {
    char name;
    struct list link;
};

static void assert_order(const struct list *head, const char *expected)
{
    LIST_FOR_EACH (struct item, item, head, link)
        assert_int_equal(item->name, *expected++);
    assert_string_equal(expected, "");
}

TEST(test_members_move_and_leave_in_order)
{
    struct item items[] = {{.name = 'a'}, {.name = 'b'}, {.name = 'c'}, {.name = 'd'}};
    struct list front, back;
    list_init(&front);
    list_init(&back);
    for (size_t i = 0; i < ARRAY_LEN(items); i++)
        list_append(i < 2 ? &front : &back, &items[i].link);
    list_move_all(&front, &back);
    list_move_all(&front, &back);
    assert_order(&front, "abcd");
    assert_null(list_pop(&back));

    assert_ptr_equal(list_pop(&front), &items[0].link);
    assert_false(list_is_linked(&items[0].link));
    list_remove(&items[0].link);
    LIST_FOR_EACH (struct item, item, &front, link) {
        if (item->name != 'c')
            list_remove(&item->link);
    }
    assert_order(&front, "c");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_members_move_and_leave_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
