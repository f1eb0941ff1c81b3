/* The runtime's directory of network configurations. A runtime uses the file whose name sorts first. */
#pragma once

#include "agent/install/config.h"

#include <sys/types.h>

enum cni_mode {
    CNI_MODE_OWN,     /* A copy of the primary network's file, with the entry, sorts before it. */
    CNI_MODE_CHAINED, /* The entry goes into that file itself. */
    CNI_MODE_MULTUS,  /* The entry has a file to itself, which a NetworkAttachmentDefinition refers to. */
    CNI_MODE_HOLD,    /* The entry is the hold's. It goes into the primary's file, and leaves either agent's alone. */
};

/* The strings are borrowed. */
struct cni_placement {
    const char *directory;
    enum cni_mode mode;
    const char *own_name;
    const char *primary_name; /* NULL for the first. */
    mode_t own_file_mode;
};

/* Puts `entry` where it belongs, and takes it from anywhere else. A file that is right is not touched; one that is
 * written sets *wrote. An error means that a pod may start without the plugin, or on an outdated network; what an
 * earlier call wrote then stays. */
struct error *cni_directory_install(const struct cni_placement *placement, const json_t *entry, bool *wrote) MUST_USE;
/* Undoes that, whichever of an agent's modes it was. */
struct error *cni_directory_clean(const char *directory) MUST_USE;
/* Fails, and changes nothing, if pods would then start with no mesh's plugin. */
struct error *cni_directory_lift_hold(const char *directory) MUST_USE;
bool cni_directory_has_multus(const char *directory);
