#include "cli/command.h"

#include "base/clock.h"
#include "kube/schema/formats.h"

#include <stdio.h>

/* Messages quote users' files, whose control characters must not reach the terminal. */
static void print_problem(const char *text)
{
    AUTO_BUFFER struct buffer out = {0};
    buffer_add_text(&out, "lateen: ");
    for (struct slice rest = slice_of_text(text), line; slice_take_field(&rest, '\n', &line);) {
        text_add_printable(&out, line);
        buffer_add_byte(&out, '\n');
    }
    fputs(buffer_text(&out), stderr);
}

static int report(struct error *error, enum exit_code exit_code)
{
    if (!error)
        return EXIT_OK;
    print_problem(error->text);
    error_free(error);
    return exit_code;
}

int command_failed(struct error *error)
{
    return report(error, error && error->code == EINVAL ? EXIT_BAD_INPUT : EXIT_NEGATIVE);
}

int command_refused_input(struct error *error)
{
    return report(error, EXIT_BAD_INPUT);
}

int command_misused(const struct usage *usage, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);
    print_problem(text);
    fprintf(stderr, "See '%s --help'.\n", usage->name);
    return EXIT_BAD_INPUT;
}

void command_warn(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);
    print_problem(text);
}

void command_print(const struct buffer *text)
{
    fputs(buffer_text(text), stdout);
}

void command_print_json(const json_t *value)
{
    json_dumpf(value, stdout, JSON_INDENT(2));
    putchar('\n');
}

static void print_example(FILE *out, const struct usage *usage)
{
    fputs("\nExample:\n", out);
    for (struct slice rest = slice_of_text(usage->example), line; slice_take_field(&rest, '\n', &line);)
        fprintf(out, "  %.*s\n", SLICE_ARGS(line));
}

static char *spell_flag(char letter, const char *name, const char *value_name)
{
    char short_form[] = {'-', letter, ',', '\0'};
    return xasprintf("%3s --%s %s", letter ? short_form : "", name, text_or(value_name, ""));
}

static void print_flags(const struct flag *flags)
{
    AUTO_TEXT_LIST struct text_list spellings = {0}, meanings = {0};
    for (const struct flag *flag = flags; flag->name; flag++) {
        VECTOR_PUSH(&spellings, spell_flag(flag->letter, flag->name, flag->value_name));
        VECTOR_PUSH(&meanings, xstrdup(flag->help));
    }
    for (const struct flag *flag = flags; flag->name; flag++) {
        if (!flag->istio_name)
            continue;
        VECTOR_PUSH(&spellings, spell_flag(0, flag->istio_name, flag->value_name));
        VECTOR_PUSH(&meanings, xasprintf("Istio's name for --%s", flag->name));
    }
    size_t width = 0;
    VECTOR_FOR_EACH (spelling, &spellings)
        width = max_size(width, strlen(*spelling));
    puts("\nFlags:");
    for (size_t i = 0; i < spellings.len; i++)
        printf("  %-*s  %s\n", (int)width, spellings.items[i], meanings.items[i]);
}

static void print_help(const struct usage *usage)
{
    printf("Usage: %s%s%s%s\n\n%s\n", usage->name, usage->flags ? " [FLAGS]" : "", usage->operands ? " " : "",
           text_or(usage->operands, ""), usage->description);
    if (usage->flags)
        print_flags(usage->flags);
    print_example(stdout, usage);
}

static bool is_named(const struct flag *flag, struct slice name)
{
    return slice_is(name, flag->name) || (flag->istio_name && slice_is(name, flag->istio_name));
}

/* Reads "--name", "--name=value", "-x", "-xvalue" and "-x=value". *ret_value is NULL if none is attached. */
static const struct flag *find_flag(const struct usage *usage, const char *word, const char **ret_value)
{
    bool is_long = word[1] == '-';
    const char *end = is_long ? strchrnul(word, '=') : word + 2;
    *ret_value = *end == '\0' ? NULL : end + (*end == '=');
    for (const struct flag *flag = usage->flags; flag && flag->name; flag++) {
        if (is_long ? is_named(flag, slice_of(word + 2, (size_t)(end - word) - 2)) : word[1] == flag->letter)
            return flag;
    }
    return NULL;
}

static struct error *refuse_choice(const struct flag *flag, const char *value)
{
    AUTO_BUFFER struct buffer listed = {0};
    for (struct slice rest = slice_of_text(flag->choices), word; slice_take_field(&rest, ' ', &word);) {
        if (listed.len > 0)
            buffer_add_text(&listed, rest.len > 0 ? ", " : " or ");
        buffer_add(&listed, word);
    }
    return error_new(EINVAL, "--%s takes %s, not \"%s\"", flag->name, buffer_text(&listed), value);
}

static struct error *set_number(const struct flag *flag, const char *value)
{
    uint64_t number;
    if (!slice_parse_uint(slice_of_text(value), flag->max, &number) || number < flag->min)
        return error_new(EINVAL, "--%s takes a whole number from %u to %u, not \"%s\"", flag->name, flag->min,
                         flag->max, value);
    *flag->number = (uint32_t)number;
    return NULL;
}

static struct error *set_duration(const struct flag *flag, const char *value)
{
    if (!duration_parse(slice_of_text(value), flag->duration_ms))
        return error_new(EINVAL, "--%s takes a duration, such as 90s or 30m, not \"%s\"", flag->name, value);
    if (*flag->duration_ms < SECONDS(flag->min))
        return error_new(EINVAL, "--%s takes a duration of at least %us, not \"%s\"", flag->name, flag->min, value);
    return NULL;
}

static struct error *set_flag(const struct flag *flag, const char *value)
{
    if (flag->boolean && !text_parse_bool(value ? value : "true", flag->boolean))
        return error_new(EINVAL, "--%s takes true or false, not \"%s\"", flag->name, value);
    if (flag->boolean)
        return NULL;
    if (!value)
        return error_new(EINVAL, "--%s needs a value", flag->name);
    if (flag->number)
        return set_number(flag, value);
    if (flag->duration_ms)
        return set_duration(flag, value);
    if (flag->choices && !words_include(flag->choices, value))
        return refuse_choice(flag, value);
    if (flag->list)
        text_list_add(flag->list, slice_of_text(value));
    else
        *flag->text = value;
    return NULL;
}

static struct error *read_words(const struct usage *usage, char **words, struct arguments *arguments)
{
    for (bool flags_ended = false; *words;) {
        char *word = *words++;
        if (flags_ended || word[0] != '-' || word[1] == '\0') {
            arguments->operands[arguments->operand_count++] = word;
        } else if (text_equal(word, "--") && usage->takes_program) {
            arguments->program = words;
            break;
        } else if (text_equal(word, "--")) {
            flags_ended = true;
        } else {
            const char *value;
            const struct flag *flag = find_flag(usage, word, &value);
            if (!flag)
                return error_new(EINVAL, "unknown flag %s", word);
            if (!value && !flag->boolean && *words)
                value = *words++;
            TRY(set_flag(flag, value));
        }
    }
    if (arguments->operand_count > usage->max_operands)
        return error_new(EINVAL, "unexpected argument \"%s\"", arguments->operands[usage->max_operands]);
    if (arguments->operand_count < usage->min_operands)
        return error_new(EINVAL, "expected %s", usage->operands);
    return NULL;
}

static bool asks_for_help(const char *word)
{
    return text_equal(word, "--help") || text_equal(word, "-h");
}

bool command_parse(const struct usage *usage, int argc, char **argv, struct arguments *arguments)
{
    *arguments = (struct arguments){.operands = argv + 1, .exit_code = EXIT_OK};
    for (int i = 1; i < argc && !text_equal(argv[i], "--"); i++) {
        if (asks_for_help(argv[i])) {
            print_help(usage);
            return false;
        }
    }
    AUTO_ERROR struct error *error = read_words(usage, argv + 1, arguments);
    if (error)
        arguments->exit_code = command_misused(usage, "%s", error->text);
    return !error;
}

static void print_commands(FILE *out, const struct usage *usage, const struct command *commands, size_t count)
{
    fprintf(out, "Usage: %s COMMAND\n\n%s\n\nCommands:\n", usage->name, usage->description);
    size_t width = 0;
    for (size_t i = 0; i < count; i++)
        width = max_size(width, strlen(commands[i].name));
    for (size_t i = 0; i < count; i++)
        fprintf(out, "  %-*s  %s\n", (int)width, commands[i].name, commands[i].summary);
    print_example(out, usage);
    fprintf(out, "\n'%s COMMAND --help' describes a command.\n", usage->name);
}

int command_dispatch(const struct usage *usage, const struct command *commands, size_t count, int argc, char **argv)
{
    if (argc < 2) {
        print_commands(stderr, usage, commands, count);
        return EXIT_BAD_INPUT;
    }
    if (text_equal(argv[1], "help")) { /* "help get" is "get --help". */
        static char help_flag[] = "--help";
        memmove((void *)(argv + 1), (void *)(argv + 2), (size_t)(argc - 2) * sizeof(*argv));
        argv[argc - 1] = help_flag;
    }
    if (asks_for_help(argv[1])) {
        print_commands(stdout, usage, commands, count);
        return EXIT_OK;
    }
    for (size_t i = 0; i < count; i++) {
        if (text_equal(argv[1], commands[i].name))
            return commands[i].run(argc - 1, argv + 1);
    }
    return command_misused(usage, "unknown command \"%s\"", argv[1]);
}
