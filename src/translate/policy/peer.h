/* PeerAuthentication. The wire format has no such thing: STRICT becomes a policy that denies peers with no identity.
 * All workloads that are strict on every port share one such policy, and a PeerAuthentication with exceptions for some
 * ports is converted to one of its own. */
#pragma once

#include "translate/policy/record.h"
#include "translate/workload/workload.h"

/* The name of a converted policy, before that of its PeerAuthentication. No object's name can hold a '_'. */
#define CONVERTED_POLICY_PREFIX "converted_peer_authentication_"

extern const struct reader_of_kind peer_reader;

/* The key of the policy that makes a workload strict, or NULL. */
const char *peer_policy_of_workload(const struct translator *translator, const struct workload_record *workload);
/* With one for another that counts in its place. Without a workload, only namespace-wide ones are compared. */
void peer_notices(const struct policy_record *record, const struct workload_record *workload, notice_fn *visit,
                  void *context);

/* As translator_policy_origin and translator_strict_origin. */
bool peer_converted_origin(const struct translator *translator, const struct policy_record *record,
                           struct policy_position position, struct origin *ret);
bool peer_strict_origin(const struct translator *translator, const struct workload_record *workload, uint16_t port,
                        struct origin *ret);
