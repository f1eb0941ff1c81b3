/* The programs that a sandbox runs. Each path is absolute, and the caller frees it. */
#pragma once

#include "base/error.h"

/* This executable. Fails unless lateen-cni is beside it. */
struct error *find_own_program(char **ret_path) MUST_USE;
/* The value of --proxy. An error is EINVAL. */
struct error *find_proxy_program(const char *path, char **ret_path) MUST_USE;
