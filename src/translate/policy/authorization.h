/* AuthorizationPolicy. */
#pragma once

#include "translate/policy/record.h"
#include "translate/workload/workload.h"

extern const struct reader_of_kind authorization_reader;

/* Adds the policies that select a workload, and sorts `out`. The proxy finds those without a selector by itself. */
void authorizations_of_workload(const struct translator *translator, const struct workload_record *workload,
                                struct policy_keys *out);
/* As translator_policy_origin. */
bool authorization_origin(const struct policy_record *record, struct policy_position position, struct origin *ret);
