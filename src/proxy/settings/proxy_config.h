/* Istio's ProxyConfig, as ztunnel reads it: the PROXY_CONFIG variable, laid over `defaultConfig` in a mesh file. */
#pragma once

#include "proxy/settings/settings.h"

/* Relative, as in ztunnel, whose image runs in "/". */
#define PROXY_CONFIG_MESH_FILE "./etc/istio/config/mesh"

/* Most of its fields are defaults for variables, so this sets those that are unset; call it before they are read, and
 * before there are threads. The ports go into `settings`. `mesh_file` need not exist. */
struct error *proxy_config_apply(const char *mesh_file, struct proxy_settings *settings) MUST_USE;
