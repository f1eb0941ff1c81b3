#include "kube/lease/election.h"

#include "base/clock.h"
#include "base/text.h"

void election_done(struct election *election)
{
    json_decref(TAKE_PTR(election->seen_spec));
}

/* Kubernetes wants exactly six decimals. */
static json_t *micro_time(int64_t wall_ms)
{
    struct time_text whole = time_to_text(wall_ms);
    return json_sprintf("%.*s.%03d000Z", (int)strlen(whole.text) - 1, whole.text, (int)(wall_ms % 1000));
}

static json_int_t int32_at(const json_t *spec, const char *key, json_int_t fallback)
{
    json_int_t value = json_integer_value(JSON_AT(spec, key));
    return value > 0 && value < INT32_MAX ? value : fallback;
}

static bool is_own(const struct election *election, const json_t *lease)
{
    return text_equal(JSON_TEXT(lease, "spec", "holderIdentity"), election->identity);
}

/* A rival whose Lease was deleted does not know it yet, so its time still has to run out. */
static void observe(struct election *election, const json_t *lease, int64_t now_ms)
{
    json_t *spec = JSON_AT(lease, "spec");
    bool is_rivals = *JSON_TEXT(spec, "holderIdentity") && !is_own(election, lease);
    if (json_equal(spec, election->seen_spec) || (!spec && !election->seen_spec))
        return;
    if (is_rivals) {
        election->leads_until_ms = 0;
        election->taken_until_ms = now_ms + SECONDS(int32_at(spec, "leaseDurationSeconds", election->duration_s));
    } else if (lease) {
        election->taken_until_ms = 0;
    } else if (election->taken_until_ms > 0) { /* It may have renewed since it was last seen. */
        election->taken_until_ms =
            now_ms + SECONDS(int32_at(election->seen_spec, "leaseDurationSeconds", election->duration_s));
    }
    json_decref(election->seen_spec);
    election->seen_spec = json_incref(spec);
}

json_t *election_consider(struct election *election, const json_t *lease, int64_t now_ms, int64_t wall_ms)
{
    observe(election, lease, now_ms);
    if (now_ms < election->taken_until_ms)
        return NULL;
    json_t *claim = lease ? json_deep_copy(lease) : object_new(election->ref);
    json_t *spec = json_ensure_object(claim, "spec");
    if (!is_own(election, lease)) {
        json_object_set_new(spec, "holderIdentity", json_string(election->identity));
        json_object_set_new(spec, "acquireTime", micro_time(wall_ms));
        json_object_set_new(spec, "leaseTransitions",
                            json_integer(lease ? int32_at(spec, "leaseTransitions", 0) + 1 : 0));
    }
    /* Rivals look for a change, so there must be one even if the wall clock has stopped. */
    AUTO_JSON json_t *renewed = micro_time(wall_ms);
    json_object_set_new(spec, "renewTime", micro_time(wall_ms + json_equal(renewed, JSON_AT(spec, "renewTime"))));
    json_object_set_new(spec, "leaseDurationSeconds", json_integer(election->duration_s));
    return claim;
}

void election_won(struct election *election, int64_t sent_ms)
{
    election->taken_until_ms = 0;
    election->leads_until_ms = sent_ms + SECONDS(election->duration_s) / 2;
}

bool election_leads(const struct election *election, int64_t now_ms)
{
    return now_ms < election->leads_until_ms;
}

json_t *election_resign(const struct election *election, const json_t *lease)
{
    if (!is_own(election, lease))
        return NULL;
    json_t *vacant = json_deep_copy(lease);
    json_object_set_new(JSON_AT(vacant, "spec"), "holderIdentity", json_string(""));
    json_object_set_new(JSON_AT(vacant, "spec"), "leaseDurationSeconds", json_integer(1));
    return vacant;
}
