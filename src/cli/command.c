#include "cli/command.h"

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

void command_print_json(json_t *value)
{
    json_dumpf(value, stdout, JSON_INDENT(2));
    putchar('\n');
    json_decref(value);
}

static void print_example(FILE *out, const struct usage *usage)
{
    fputs("\nExample:\n", out);
    for (struct slice rest = slice_of_text(usage->example), line; slice_take_field(&rest, '\n', &line);)
        fprintf(out, "  %.*s\n", SLICE_ARGS(line));
}

static char *flag_spelling(const struct flag *flag)
{
    char letter[] = {'-', flag->letter, ',', '\0'};
    return xasprintf("%3s --%s %s", flag->letter ? letter : "", flag->name, text_or(flag->value_name, ""));
}

static void print_help(const struct usage *usage)
{
    printf("Usage: %s%s%s%s\n\n%s\n", usage->name, usage->flags ? " [FLAGS]" : "", usage->operands ? " " : "",
           text_or(usage->operands, ""), usage->description);
    size_t width = 0;
    for (const struct flag *flag = usage->flags; flag && flag->name; flag++) {
        AUTO_FREE char *spelling = flag_spelling(flag);
        width = max_size(width, strlen(spelling));
    }
    if (width > 0)
        puts("\nFlags:");
    for (const struct flag *flag = usage->flags; flag && flag->name; flag++) {
        AUTO_FREE char *spelling = flag_spelling(flag);
        printf("  %-*s  %s\n", (int)width, spelling, flag->help);
    }
    print_example(stdout, usage);
}

/* Reads "--name", "--name=value", "-x", "-xvalue" and "-x=value". *ret_value is NULL if none is attached. */
static const struct flag *find_flag(const struct usage *usage, const char *word, const char **ret_value)
{
    bool is_long = word[1] == '-';
    const char *end = is_long ? strchrnul(word, '=') : word + 2;
    *ret_value = *end == '\0' ? NULL : end + (*end == '=');
    for (const struct flag *flag = usage->flags; flag && flag->name; flag++) {
        if (is_long ? slice_is(slice_of(word + 2, (size_t)(end - word) - 2), flag->name) : word[1] == flag->letter)
            return flag;
    }
    return NULL;
}

static struct error *set_flag(const struct flag *flag, const char *value)
{
    if (flag->boolean) {
        if (!text_parse_bool(value ? value : "true", flag->boolean))
            return error_new(EINVAL, "--%s takes true or false, not \"%s\"", flag->name, value);
    } else if (!value) {
        return error_new(EINVAL, "--%s needs a value", flag->name);
    } else if (flag->text) {
        *flag->text = value;
    } else if (flag->list) {
        text_list_add(flag->list, slice_of_text(value));
    } else {
        uint64_t number;
        if (!slice_parse_uint(slice_of_text(value), flag->max, &number) || number < flag->min)
            return error_new(EINVAL, "--%s takes a whole number from %u to %u, not \"%s\"", flag->name, flag->min,
                             flag->max, value);
        *flag->number = (uint32_t)number;
    }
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
            TRY(set_flag(flag, value || flag->boolean || !*words ? value : *words++));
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

bool command_parse(const struct usage *usage, int argc, char **argv, struct arguments *ret, int *ret_exit_code)
{
    for (int i = 1; i < argc && !text_equal(argv[i], "--"); i++) {
        if (asks_for_help(argv[i])) {
            print_help(usage);
            *ret_exit_code = EXIT_OK;
            return false;
        }
    }
    *ret = (struct arguments){.operands = argv + 1};
    AUTO_ERROR struct error *error = read_words(usage, argv + 1, ret);
    if (error)
        *ret_exit_code = command_misused(usage, "%s", error->text);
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
    if (asks_for_help(argv[1]) || text_equal(argv[1], "help")) {
        print_commands(stdout, usage, commands, count);
        return EXIT_OK;
    }
    for (size_t i = 0; i < count; i++) {
        if (text_equal(argv[1], commands[i].name))
            return commands[i].run(argc - 1, argv + 1);
    }
    return command_misused(usage, "unknown command \"%s\"", argv[1]);
}
