/* What every command shares: flags, help, dispatch and exit codes. */
#pragma once

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"

enum exit_code {
    EXIT_OK = 0,
    EXIT_NEGATIVE = 1, /* A negative answer, or a failure. */
    EXIT_BAD_INPUT = 2,
};

struct command {
    const char *name;
    const char *summary;
    /* argv[0] is the command's own name. Returns the exit code. */
    int (*run)(int argc, char **argv);
};

/* Exactly one of the targets is set. It keeps its value if the flag is not given. */
struct flag {
    const char *name;
    char letter;
    const char *value_name;
    const char *help;
    bool *boolean;
    const char **text;
    struct text_list *list; /* The flag may be repeated. */
    uint32_t *number;
    int64_t *duration_ms;
    uint32_t min, max;      /* Of a number. A duration has only the first, in seconds. */
    const char *choices;    /* If set, the text must be one of these words. */
    const char *istio_name; /* If set, its second name: that in the part of Istio's which a role replaces. */
};

/* clang-format off */
#define OUTPUT_FLAG(target) {"output", 'o', "FORMAT", "text or json", .text = (target), .choices = "text json"}
/* clang-format on */

struct usage {
    const char *name;     /* "lateen sandbox up" */
    const char *operands; /* "NAMESPACE/NAME DESTINATION:PORT"; may be NULL. */
    const char *description;
    const char *example;
    const struct flag *flags; /* Ends with an empty entry; may be NULL. */
    size_t min_operands, max_operands;
    bool takes_program; /* What follows "--" is a program to run, not more operands. */
};

struct arguments {
    char **operands; /* Borrowed from argv, which is reordered. */
    size_t operand_count;
    char **program; /* Ends with NULL; is NULL if there was no "--". */
    int exit_code;  /* For a command that ends without having run. */
};

/* Flags and operands may come in any order. Returns false when the command should end here, with the arguments'
 * exit_code: after --help, or after bad usage has been reported. */
bool command_parse(const struct usage *usage, int argc, char **argv, struct arguments *arguments);

static inline const char *operand_or(const struct arguments *arguments, size_t index, const char *fallback)
{
    return index < arguments->operand_count ? arguments->operands[index] : fallback;
}

/* Runs the one of `commands` that argv[1] names. Of `usage`, only the name and the two texts are used. */
int command_dispatch(const struct usage *usage, const struct command *commands, size_t count, int argc, char **argv);

/* Each prints to stderr and returns the exit code. The first two free `error`, and give EXIT_OK for NULL. */
int command_failed(struct error *error); /* EXIT_BAD_INPUT for EINVAL, else EXIT_NEGATIVE. */
int command_refused_input(struct error *error);
int command_misused(const struct usage *usage, const char *format, ...) PRINTF_LIKE(2, 3);
void command_warn(const char *format, ...) PRINTF_LIKE(1, 2); /* To stderr; the command goes on. */

/* To stdout, which main checks for failure once. */
void command_print(const struct buffer *text);
void command_print_json(const json_t *value);

int command_agent(int argc, char **argv);
int command_analyze(int argc, char **argv);
int command_capture(int argc, char **argv);
int command_control(int argc, char **argv);
int command_debug(int argc, char **argv);
int command_get(int argc, char **argv);
int command_hold_pods(int argc, char **argv);
int command_inject(int argc, char **argv);
int command_install(int argc, char **argv);
int command_proxy(int argc, char **argv);
int command_remote_secret(int argc, char **argv);
int command_retire_agents(int argc, char **argv);
int command_sandbox(int argc, char **argv);
int command_status(int argc, char **argv);
int command_tag(int argc, char **argv);
int command_uninstall(int argc, char **argv);
int command_version(int argc, char **argv);
int command_why(int argc, char **argv);
