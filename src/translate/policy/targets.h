/* The targets of an AuthorizationPolicy that is for a waypoint. Lateen only says whether they lead to one. */
#pragma once

#include "translate/policy/record.h"

/* `spec` is valid. Says whether there are any. */
bool targets_read(struct policy_record *record, const json_t *spec);
void targets_add_condition(const struct translator *translator, const struct policy_record *record, json_t *conditions);
void targets_notices(const struct translator *translator, const struct policy_record *record, notice_fn *visit,
                     void *context);
bool targets_include(const struct policy_record *record, struct object_ref ref);
