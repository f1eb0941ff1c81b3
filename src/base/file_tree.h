/* Removing directories with all that is in them. Safe on any thread. */
#pragma once

#include "base/error.h"

/* Removes a file or a tree, following no link and crossing no mount. What is not there is a success. */
struct error *file_tree_remove(const char *path) MUST_USE;
/* The same, but for the directory itself. */
struct error *file_tree_empty(const char *path) MUST_USE;
