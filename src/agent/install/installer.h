/* Keeps the plugin and its configuration on the node. The program comes first and goes last, because a configuration
 * that names a missing program stops every pod from starting and from ending. */
#pragma once

#include "agent/install/directory.h"

struct event_base;
struct installer;

struct install_settings {
    bool enabled;
    const char *program; /* The plugin, in the agent's own image. */
    const char *bin_directory;
    struct cni_placement placement;
};

struct installer_listener {
    /* `lateen-cni break-glass` has been run, or undone. Also called from installer_open if that holds already. */
    void (*glass_changed)(void *context, bool broken);
    void *context;
};

/* Borrows `settings`, and takes ownership of `entry`, whose type names the installed program. Installs at once where
 * the plugin has been before. */
struct error *installer_open(struct event_base *loop, const struct install_settings *settings, json_t *entry,
                             const struct installer_listener *listener, struct installer **ret) MUST_USE;
/* A first install waits for this, so that an agent which cannot work does not hold up its node's pods. */
void installer_start(struct installer *installer);
void installer_free(struct installer *installer); /* Leaves the files. Accepts NULL. */

/* Stops installing, and removes the configuration. */
struct error *installer_withdraw(struct installer *installer) MUST_USE;
/* The same, and then the program. */
struct error *installer_uninstall(struct installer *installer) MUST_USE;

bool installer_is_behind_multus(const struct installer *installer);

/* NULL when every new pod goes through the plugin; otherwise the reason. Borrowed until the loop runs again. */
const char *installer_why_unready(const struct installer *installer);
void installer_write_metrics(const struct installer *installer, struct buffer *out);
