/* What the injector is told by the chart: a map of plain values, listed in docs/reference/injection.md. Pure. */
#pragma once

#include "base/json.h"

#define INJECTOR_SETTINGS_VARIABLE "LATEEN_INJECTOR"
#define INJECTOR_SETTINGS_KEY "injector" /* In the mesh's ConfigMap, for the command line. */

/* Reads YAML or JSON, which `name` names in errors, and fills in the defaults. Empty text gives only those. */
struct error *injector_settings_parse(const char *name, struct slice text, json_t **ret) MUST_USE;
/* The same check for a ProxyConfig. The error names the field. */
struct error *proxy_config_check(const json_t *config) MUST_USE;
/* Whether a sidecar acts on this field of ProxyConfig. */
bool proxy_config_is_honoured(const char *field);
const char *format_discovery_address(const char *text); /* As in kube/schema/formats.h. */
