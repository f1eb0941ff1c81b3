/* Where a sandbox keeps its files: a directory that only its user can enter, chosen by LATEEN_SANDBOX. */
#pragma once

#include "base/error.h"

/* The directory store of the running sandbox, which the caller frees. If none is running, the error is ESRCH and
 * says how to start one. */
struct error *sandbox_find_store(char **ret_directory) MUST_USE;
