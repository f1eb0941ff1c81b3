/* What is enforced in place of a policy that is invalid and has no earlier version. See struct policy_kind. */
#pragma once

#include "translate/policy/record.h"

json_t *authorization_stand_in(const json_t *spec, bool in_root, enum salvage salvage, const char **ret_effect)
    MUST_USE;
json_t *peer_stand_in(const json_t *spec, bool in_root, enum salvage salvage, const char **ret_effect) MUST_USE;
