#include "tests/unit/unit.h"

#include "base/fd.h"
#include "base/file.h"
#include "cli/command.h"

#include <stdio.h>
#include <sys/mman.h>

/* Runs a command line as a real command would, and describes what it was given. */
static int run_up(int argc, char **argv)
{
    bool wait = false;
    const char *output = "table";
    uint32_t nodes = 2;
    int64_t age_ms = 0;
    AUTO_TEXT_LIST struct text_list files = {0};
    const struct flag flags[] = {
        {"wait", 'w', NULL, "Wait.", .boolean = &wait},
        {"output", 'o', "FORMAT", "Format.", .text = &output},
        {"filename", 'f', "PATH", "Files.", .list = &files},
        {"nodes", 0, "N", "Nodes.", .number = &nodes, .min = 1, .max = 9},
        {"age", 0, "TIME", "Age.", .duration_ms = &age_ms, .min = 2, .istio_name = "maxAge"},
        {"shape", 0, "WORD", "Shape.", .text = &output, .choices = "flat round tall"},
        {0},
    };
    const struct usage usage = {
        "tool up", "NAME [OTHER]", "Starts.", "tool up a", flags, 1, 2, text_equal(argv[0], "exec")};
    struct arguments arguments;
    if (!command_parse(&usage, argc, argv, &arguments))
        return arguments.exit_code;
    printf("wait=%d output=%s nodes=%u", wait, output, nodes);
    if (age_ms > 0)
        printf(" age=%lld", (long long)age_ms);
    VECTOR_FOR_EACH (file, &files)
        printf(" file=%s", *file);
    for (size_t i = 0; i < arguments.operand_count; i++)
        printf(" operand=%s", arguments.operands[i]);
    for (char **word = arguments.program; word && *word; word++)
        printf(" program=%s", *word);
    puts(".");
    return EXIT_OK;
}

static int run_fail(int argc UNUSED, char **argv)
{
    return command_failed(error_new(text_equal(argv[1], "input") ? EINVAL : EIO, "bad %s", argv[1]));
}

/* Returns the exit code, with what went to `stream` in `out`. */
static int run_line(const char *line, FILE *stream, struct buffer *out)
{
    static const struct command commands[] = {
        {"up", "Starts.", run_up}, {"exec", "Runs.", run_up}, {"fail", "Fails.", run_fail}};
    static const struct usage usage = {.name = "tool", .description = "A tool.", .example = "tool up a"};
    AUTO_FREE char *words = xasprintf("tool %s", line);
    char *argv[16] = {NULL};
    int argc = 0;
    for (char *rest, *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
        argv[argc++] = word;

    AUTO_CLOSE int original = dup(fileno(stream));
    AUTO_CLOSE int capture = memfd_create("output", MFD_CLOEXEC);
    fflush(stream);
    dup2(capture, fileno(stream));
    int exit_code = command_dispatch(&usage, commands, ARRAY_LEN(commands), argc, argv);
    fflush(stream);
    dup2(original, fileno(stream));
    lseek(capture, 0, SEEK_SET);
    assert_ok(file_read_fd(capture, "the output", MIB, out));
    return exit_code;
}

/* Success speaks on stdout, and failure on stderr. */
static void expect(const char *line, int exit_code, const char *part)
{
    AUTO_BUFFER struct buffer out = {0};
    int got = run_line(line, exit_code == EXIT_OK ? stdout : stderr, &out);
    if (got != exit_code || !strstr(buffer_text(&out), part))
        fail_msg("\"%s\" exited with %d and said: %s", line, got, buffer_text(&out));
}

TEST(test_every_spelling_of_a_flag)
{
    expect("up a", EXIT_OK, "wait=0 output=table nodes=2 operand=a.");
    expect("up -w a --nodes 9 b -o json", EXIT_OK, "wait=1 output=json nodes=9 operand=a operand=b.");
    expect("up a --wait --wait=false --output= --nodes=1", EXIT_OK, "wait=0 output= nodes=1 operand=a.");
    expect("up a -f1 -f=2 -f - --filename=x=y", EXIT_OK, "file=1 file=2 file=- file=x=y operand=a.");
    expect("up a --maxAge 1m --shape round", EXIT_OK, "output=round nodes=2 age=60000 operand=a.");
}

TEST(test_two_dashes_end_the_flags)
{
    expect("up - -- --help", EXIT_OK, "operand=- operand=--help.");
    expect("exec -w a -- curl -h -- -w", EXIT_OK, "operand=a program=curl program=-h program=-- program=-w.");
}

TEST(test_bad_usage_says_what_is_wrong)
{
    expect("up", EXIT_BAD_INPUT, "expected NAME [OTHER]\nSee 'tool up --help'.");
    expect("up a b c", EXIT_BAD_INPUT, "unexpected argument \"c\"");
    expect("up a --node 1", EXIT_BAD_INPUT, "unknown flag --node");
    expect("up a -x", EXIT_BAD_INPUT, "unknown flag -x");
    expect("up a -o", EXIT_BAD_INPUT, "--output needs a value");
    expect("up a --nodes 0", EXIT_BAD_INPUT, "from 1 to 9, not \"0\"");
    expect("up a --nodes 10", EXIT_BAD_INPUT, "from 1 to 9");
    expect("up a --wait=maybe", EXIT_BAD_INPUT, "true or false");
    expect("up a --age 5", EXIT_BAD_INPUT, "--age takes a duration, such as");
    expect("up a --age 1s", EXIT_BAD_INPUT, "at least 2s, not \"1s\"");
    expect("up a --shape=", EXIT_BAD_INPUT, "--shape takes flat, round or tall, not \"\"");
    expect("down", EXIT_BAD_INPUT, "unknown command \"down\"");
    expect("", EXIT_BAD_INPUT, "Usage: tool COMMAND");
}

TEST(test_help_wins_over_bad_usage)
{
    expect("up --bogus -h", EXIT_OK, "Usage: tool up [FLAGS] NAME [OTHER]");
    expect("up --help", EXIT_OK, "  -f, --filename PATH  Files.\n      --nodes N        Nodes.\n");
    expect("help up", EXIT_OK, "Shape.\n      --maxAge TIME    Istio's name for --age\n\nExample:\n  tool up a\n");
    expect("help", EXIT_OK, "  up    Starts.\n  exec  Runs.\n");
}

TEST(test_failures_choose_the_exit_code_and_spare_the_terminal)
{
    expect("fail input", EXIT_BAD_INPUT, "lateen: bad input\n");
    expect("fail \x1b[2J", EXIT_NEGATIVE, "lateen: bad \\u001b[2J\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_spelling_of_a_flag),
        cmocka_unit_test(test_two_dashes_end_the_flags),
        cmocka_unit_test(test_bad_usage_says_what_is_wrong),
        cmocka_unit_test(test_help_wins_over_bad_usage),
        cmocka_unit_test(test_failures_choose_the_exit_code_and_spare_the_terminal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
