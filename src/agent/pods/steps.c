#include "agent/pods/steps.h"

static enum pod_step enrol(const struct pod_facts *facts)
{
    if (!facts->holds_netns)
        return facts->has_network ? STEP_OPEN_NETNS : STEP_REST;
    bool needs_offer = facts->offer_due || !offer_stands(facts->offer) || facts->offer == OFFER_KEPT;
    bool answer_coming = facts->offer == OFFER_WAITING && facts->proxy_connected;
    bool probes_coming = !facts->probes_written && !facts->probes_failing;
    /* A running pod gets its rules last, so that no connection is redirected to a closed port and no probe is
     * captured. But it does not stay open for want of the rest. */
    if (!facts->starting && needs_offer)
        return STEP_OFFER;
    if (facts->rules != RULES_CAPTURE || !facts->rules_certain)
        return !facts->starting && (answer_coming || probes_coming) ? STEP_WAIT : STEP_WRITE_CAPTURE;
    if (needs_offer)
        return STEP_OFFER;
    if (facts->offer == OFFER_SERVED) {
        if (!facts->probes_written)
            return STEP_WAIT;
        return facts->annotation == ANNOTATION_ENABLED ? STEP_REST : STEP_ANNOTATE_ENABLED;
    }
    /* Never back from enabled: peers would turn to plaintext whenever a proxy restarts. */
    if (facts->annotation == ANNOTATION_NONE && !facts->starting && !answer_coming)
        return STEP_ANNOTATE_PENDING;
    return facts->offer == OFFER_REFUSED ? STEP_REPORT_REFUSAL : STEP_WAIT;
}

/* From the drain until the withdrawal the pod takes both plaintext and tunnels, so peers may change over at any time.
 * The rules go last, because the resets that end the proxy's connections travel through them. */
static enum pod_step release(const struct pod_facts *facts)
{
    bool has_rules = facts->rules != RULES_NONE;
    if (has_rules && !facts->holds_netns)
        return STEP_OPEN_NETNS;
    if (facts->rules == RULES_CAPTURE)
        return STEP_WRITE_DRAIN;
    if (facts->annotation != ANNOTATION_NONE && !facts->hurried)
        return STEP_REMOVE_ANNOTATION;
    if (has_rules && !facts->hurried && (facts->pausing || facts->offer == OFFER_WITHDRAWING))
        return STEP_WAIT;
    if (offer_stands(facts->offer))
        return STEP_WITHDRAW;
    if (has_rules)
        return STEP_REMOVE_RULES;
    return facts->holds_netns ? STEP_CLOSE_NETNS : STEP_REST;
}

/* The rules stay, and end with the namespace. */
static enum pod_step let_go(const struct pod_facts *facts)
{
    if (offer_stands(facts->offer))
        return STEP_WITHDRAW;
    if (facts->holds_netns)
        return STEP_CLOSE_NETNS;
    if (facts->goal == GOAL_FINISHED && facts->annotation != ANNOTATION_NONE)
        return STEP_REMOVE_ANNOTATION;
    return facts->offer == OFFER_WITHDRAWING && facts->proxy_connected ? STEP_WAIT : STEP_REST;
}

enum pod_step pod_next_step(const struct pod_facts *facts)
{
    switch (facts->goal) {
    case GOAL_UNDECIDED:
        return STEP_REST;
    case GOAL_MESHED:
        return enrol(facts);
    case GOAL_PLAIN:
        return release(facts);
    case GOAL_STOPPED:
    case GOAL_FINISHED:
        return let_go(facts);
    }
    abort();
}
