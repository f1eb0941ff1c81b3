/* The settings that say how to reach the control plane, and who is calling. */
#pragma once

#include "proxy/settings/settings.h"

/* Fills in both channels and the node's ID and metadata. The data path's settings must have been read. */
struct error *control_plane_settings_read(const struct proxy_flags *flags, struct proxy_settings *settings) MUST_USE;
