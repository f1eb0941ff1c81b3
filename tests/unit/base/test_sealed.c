#include "../unit.h"
#include "base/sealed.h"

struct note {
    const char *path, *name, *missing, *kind;
    const uint16_t *numbers;
    const char *const *tags;
};

static void *copy_note(struct sealer *sealer, const void *draft)
{
    struct note *copy = sealer_items(sealer, draft, 1, sizeof(*copy));
    copy->path = sealer_path(sealer, copy->path, copy->name);
    copy->name = sealer_text(sealer, copy->name);
    copy->missing = sealer_text(sealer, copy->missing);
    copy->kind = sealer_text_or(sealer, copy->kind, "plain");
    copy->numbers = SEALER_COPY(sealer, copy->numbers, 3);
    copy->tags = sealer_texts(sealer, copy->tags, 2);
    return copy;
}

TEST(test_a_copy_is_deep_and_counted)
{
    char name[] = "cart";
    uint16_t numbers[] = {1, 2, 3};
    const struct note *note =
        sealed_new(copy_note, &(struct note){"shop", name, .numbers = numbers, .tags = (const char *[]){"car", "art"}});
    name[0] = 'x';
    numbers[2] = 0;
    sealed_release(sealed_hold(note));
    assert_string_equal(note->path, "shop/cart");
    assert_ptr_equal(note->name, note->path + strlen("shop/"));
    assert_string_equal(note->missing, "");
    assert_string_equal(note->kind, "plain");
    assert_int_equal(note->numbers[2], 3);
    assert_string_equal(note->tags[0], "car");
    assert_string_equal(note->tags[1], "art");
    sealed_release(note);
}

TEST(test_a_text_lasts_until_its_last_release)
{
    char draft[] = "cart";
    const char *first = sealed_new_text(draft), *second = sealed_hold(first);
    draft[0] = 'x';
    sealed_release(first);
    assert_string_equal(second, "cart");
    sealed_release(second);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_copy_is_deep_and_counted),
        cmocka_unit_test(test_a_text_lasts_until_its_last_release),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
