/* Sends manifests to the running sandbox. */
#pragma once

#include "cli/manifests.h"

/* `command` is "apply" or "delete". Returns once the mesh has settled. A refusal names the file and the line. */
struct error *send_manifests(const char *command, const struct manifest_set *manifests) MUST_USE;
