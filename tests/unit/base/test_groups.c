#include "../unit.h"

#include "base/buffer.h"
#include "base/groups.h"

struct letter {
    char value;
    struct group_member member;
};

static bool precedes(const struct group_member *a, const struct group_member *b)
{
    return CONTAINER_OF(a, struct letter, member)->value < CONTAINER_OF(b, struct letter, member)->value;
}

static void assert_group(const struct groups *groups, const char *name, const char *expected)
{
    AUTO_BUFFER struct buffer text = {0};
    GROUP_FOR_EACH (struct letter, letter, groups, name, member)
        buffer_add_byte(&text, letter->value);
    assert_string_equal(buffer_text(&text), expected);
}

TEST(test_members_keep_their_order_and_an_empty_group_goes)
{
    struct groups groups = {0};
    struct letter letters[] = {{.value = 'b'}, {.value = 'd'}, {.value = 'a'}, {.value = 'c'}}, other = {.value = 'x'};
    groups_join(&groups, &other.member, "other");
    for (size_t i = 0; i < ARRAY_LEN(letters); i++)
        groups_join_in_order(&groups, &letters[i].member, "sorted", precedes);
    assert_group(&groups, "sorted", "abcd");
    groups_leave(&groups, &letters[0].member);
    assert_group(&groups, "sorted", "acd");
    for (size_t i = 0; i < ARRAY_LEN(letters); i++)
        groups_leave(&groups, &letters[i].member);
    assert_group(&groups, "sorted", "");
    assert_group(&groups, "other", "x");
    groups_leave(&groups, &other.member);
    assert_int_equal(groups.by_name.len, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_members_keep_their_order_and_an_empty_group_goes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
