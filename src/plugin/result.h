/* What the plugin prints. It changes no interface or address, so its result is that of the plugin before it. */
#pragma once

#include "plugin/call.h"

/* Gives prevResult in the call's version, or an empty result, and an array of the addresses in it as text. */
struct error *cni_result_pass_on(struct cni_call *call, json_t **ret_result, json_t **ret_ips) MUST_USE;
/* The answer to VERSION. `input` need not be valid. */
json_t *cni_result_versions(struct slice input);
json_t *cni_result_error(const struct cni_call *call, const struct error *error);
