/* Which pods belong in the ambient mesh. Pure: the agent acts on the answer, and others can predict it. */
#pragma once

#include "base/json.h"
#include "base/text.h"

#define DATAPLANE_MODE_LABEL "istio.io/dataplane-mode"
/* Written by the agent: "pending" while a pod has capture rules but no proxy, then "enabled". */
#define REDIRECTION_ANNOTATION "ambient.istio.io/redirection"

struct enrolment_policy {
    json_t *selectors; /* An array of {podSelector, namespaceSelector}; a pod must match both halves of one. */
    struct text_list excluded_namespaces;
};

/* The defaults: pods labelled ambient, and those not labelled none in a namespace that is labelled ambient; but
 * nothing in kube-system or istio-system. */
void enrolment_policy_init(struct enrolment_policy *policy);
void enrolment_policy_done(struct enrolment_policy *policy);
#define AUTO_ENROLMENT_POLICY __attribute__((cleanup(enrolment_policy_done)))

/* Takes a reference. Unknown fields and operators are errors, which leave the policy as it was. */
struct error *enrolment_policy_set_selectors(struct enrolment_policy *policy, json_t *selectors) MUST_USE;

/* Applies the agent's variables EXCLUDE_NAMESPACES and AMBIENT_ENABLEMENT_SELECTOR. NULL is unset. */
struct error *enrolment_policy_read(struct enrolment_policy *policy, const char *excluded, const char *selectors)
    MUST_USE;

enum eligibility {
    POD_ELIGIBLE,
    POD_ON_HOST_NETWORK,
    POD_HAS_SIDECAR,
    POD_IN_EXCLUDED_NAMESPACE,
    POD_NOT_SELECTED,
};

/* `pod` and `namespace` are whole objects. A NULL `namespace` counts as one with no labels. */
enum eligibility enrolment_judge(const struct enrolment_policy *policy, const json_t *pod, const json_t *namespace);
/* By labels alone. */
bool enrolment_selects(const struct enrolment_policy *policy, const json_t *pod, const json_t *namespace);
/* Completes "the pod ...", as in "is on the host network". */
const char *eligibility_describe(enum eligibility eligibility);
