/* The commands of `lateen debug`. */
#pragma once

#include "cli/view/parts.h"

int debug_command_control(int argc, char **argv);
int debug_command_log(int argc, char **argv);
int debug_command_proxy(int argc, char **argv);
int debug_command_report(int argc, char **argv);

/* A control plane that is reached with no kubeconfig. */
struct direct_access {
    const char *address;
    const char *token_file, *certificate_directory; /* One of these is set. */
    const char *roots_file, *server_name;           /* Either may be NULL. */
    const char *system_namespace;
};
/* Appends a debug page, which it asks for over xDS. */
struct error *direct_fetch(const struct direct_access *access, const char *page, struct buffer *out) MUST_USE;
