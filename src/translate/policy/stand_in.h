/* What is enforced in place of a policy that is invalid and has no earlier version. See struct policy_kind. */
#pragma once

#include "translate/policy/record.h"

json_t *authorization_stand_in(const json_t *spec, enum salvage salvage, const char **ret_effect) ALLOCATES;
json_t *peer_stand_in(const json_t *spec, enum salvage salvage, const char **ret_effect) ALLOCATES;
