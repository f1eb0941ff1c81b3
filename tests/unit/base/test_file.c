#include "../unit.h"

#include "base/file.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static char directory[] = "/tmp/lateen-test-XXXXXX";

static int enter_scratch_directory(void **state UNUSED)
{
    return mkdtemp(directory) ? chdir(directory) : -1;
}

static int remove_scratch_directory(void **state UNUSED)
{
    return rmdir(directory);
}

TEST(test_replacing_sets_content_and_mode)
{
    AUTO_BUFFER struct buffer content = {0};
    struct stat status;
    assert_ok(file_replace("file", SLICE_LITERAL("the old content"), 0600, FILE_VOLATILE));
    assert_ok(file_replace("file", SLICE_LITERAL("new"), 0664, FILE_SURVIVES_POWER_LOSS));
    assert_ok(file_write_existing("file", SLICE_LITERAL("f")));
    assert_ok(file_read("file", 3, &content));
    assert_string_equal(buffer_text(&content), "few");
    assert_return_code(stat("file", &status), errno);
    assert_int_equal(status.st_mode & 0777, 0664);
    assert_fails(file_read("file", 2, &content), "file is larger than the limit of 2 bytes");
    assert_return_code(remove("file"), errno);
}

TEST(test_errors_name_the_path_and_the_cause)
{
    AUTO_BUFFER struct buffer content = {0};
    assert_fails(file_read(".", KIB, &content), "read .: Is a directory");
    assert_fails(file_read("/dev/zero", MIB, &content), "larger than the limit");
    assert_fails(file_write_existing("/dev/full", SLICE_LITERAL("x")), "write /dev/full: No space left");
    assert_fails(file_replace("absent/file", SLICE_LITERAL("x"), 0600, FILE_VOLATILE), "beside absent/file");
    AUTO_ERROR struct error *error = error_wrap(file_read("absent", KIB, &content), "load %s", "policy");
    assert_int_equal(error->code, ENOENT);
    assert_string_equal(error->text, "load policy: open absent: No such file or directory");
}

TEST(test_making_directories)
{
    assert_ok(file_make_directories("a//b/", 0700));
    assert_ok(file_make_directories("a/b", 0700));
    assert_fails(file_replace("a/b", SLICE_LITERAL("x"), 0600, FILE_VOLATILE), "replace a/b: Is a directory");
    assert_ok(file_replace("a/file", SLICE_LITERAL("x"), 0600, FILE_VOLATILE));
    assert_fails(file_make_directories("a/file", 0700), "a/file: Not a directory");
    assert_true(remove("a/file") == 0 && rmdir("a/b") == 0 && rmdir("a") == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_replacing_sets_content_and_mode),
        cmocka_unit_test(test_errors_name_the_path_and_the_cause),
        cmocka_unit_test(test_making_directories),
    };
    return cmocka_run_group_tests(tests, enter_scratch_directory, remove_scratch_directory);
}
