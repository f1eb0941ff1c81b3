/* The check that a pod's init container makes, with no privilege, before any application runs. */
#pragma once

#include "base/error.h"

/* Succeeds once a connection of this process has been redirected as a sidecar's would be. Gives up after 5 s. */
struct error *sidecar_validate(int family) MUST_USE;
