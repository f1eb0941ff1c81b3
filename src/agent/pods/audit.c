/* Looks at each pod from time to time, for what no event reports: rules that have gone, and a network that was made
 * without the plugin. */
#include "agent/pods/pod_private.h"

#include "base/log.h"
#include "base/random.h"
#include "net/loop.h"

void pod_report_capture(struct pod *pod, bool had_rules)
{
    struct events *events = pod->tools->events;
    if (pod->rules_damaged)
        events_report_pod(events, EVENT_RULES_RESTORED, pod->object,
                          "something changed or removed its capture rules; they are back");
    else if (!had_rules && !pod->starting && !pod->was_plain)
        events_report_pod(events, EVENT_CAPTURED_LATE, pod->object,
                          "it was running outside the mesh and is now captured; connections that it had open stay "
                          "outside until they end");
    pod->rules_damaged = pod->was_plain = false;
}

static void audit_rules(struct pod *pod)
{
    bool intact = true;
    struct error *error = rule_writer_check(pod->tools->writer, pod->netns_fd, pod->fingerprint, &intact);
    log_failure(LOG_LEVEL_WARN, "agent", error_wrap(error, "check the rules of %s", pod_name(pod).text));
    if (intact)
        return;
    pod->rules_certain = false;
    pod->rules_damaged = true;
    pod_wake(pod);
}

/* The runtime takes the addresses from a network that it is done with, and puts those of the next in the status. */
static bool network_is_current(const struct pod *pod)
{
    const struct ip_list *ips = pod->status_ips.len > 0 ? &pod->status_ips : &pod->network->ips;
    AUTO_ERROR struct error *error = netns_check_addresses(pod->netns_fd, ips);
    return !error || error->code != ESTALE;
}

static bool may_have_newer_network(const struct pod *pod)
{
    if (pod->netns_fd >= 0)
        return !network_is_current(pod);
    return pod->stopped && !JSON_AT(pod->object, "metadata", "deletionTimestamp");
}

/* The network that the pod has stays unless there is a better one, since a pod may move its own address. */
static void look_for_newer_network(struct pod *pod)
{
    AUTO_POD_NETWORK struct pod_network *found = NULL;
    error_free(pod_search_network(pod, &found));
    if (found && !(pod->network && netns_id_equal(found->id, pod->network->id)))
        pod_replace_network(pod, TAKE_PTR(found));
    else if (!found && pod->orphaned)
        pod_network_stopped(pod);
    else
        return;
    pod_wake(pod);
}

void pod_audit(void *context)
{
    struct pod *pod = context;
    /* At random, so that a node's pods do not take their turns together. */
    uint64_t interval = (uint64_t)pod->tools->audit_interval_ms;
    timer_start(pod->audit, (int64_t)(interval - random_below(interval / 4)));
    if (!pod_is_eligible(pod) || pod->write)
        return;
    if (may_have_newer_network(pod))
        look_for_newer_network(pod);
    if (pod->netns_fd >= 0 && pod->rules == RULES_CAPTURE && pod->rules_certain)
        audit_rules(pod);
}
