/* The settings of `lateen control`: its defaults, istiod's variables, and the checks of both and of the flags. */
#pragma once

#include "base/arena.h"
#include "cli/roles/log_flags.h"
#include "control/settings.h"

/* What has another form in the settings. */
struct control_options {
    const char *trusted_node_accounts, *token_audiences, *extra_hosts, *debug_namespaces;
    int64_t lease_ms;
    struct log_flags log;
};

/* Before the flags are read, so that a flag overrides its variable. */
void control_settings_init(struct control_settings *settings, struct control_options *options);
/* After the flags. The settings then borrow from `arena`. */
struct error *control_settings_complete(struct control_settings *settings, const struct control_options *options,
                                        struct arena *arena) MUST_USE;
void control_settings_done(struct control_settings *settings);
#define AUTO_CONTROL_SETTINGS __attribute__((cleanup(control_settings_done)))
