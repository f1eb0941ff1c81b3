#include "cli/why/outcome.h"

json_t *outcome_new(const struct service *service, bool allowed, const char *reason)
{
    json_t *about = service ? json_pack("{ss ss ss}", "namespace", service->namespace, "name", service->name,
                                        "hostname", service->hostname)
                            : NULL;
    return must_allocate(json_pack("{sb ss so? sn sn sn s[] s[] s[] s[]}", "allowed", allowed, "reason", reason,
                                   "service", about, "waypoint", "protocol", "serverIdentity", "endpoints", "policies",
                                   "notes", "suggestions"));
}

bool outcome_is_allowed(const json_t *outcome)
{
    return json_is_true(JSON_AT(outcome, "allowed"));
}

static PRINTF_LIKE(3, 0) void conclude(json_t *outcome, bool allowed, const char *format, va_list args)
{
    json_object_set_new(outcome, "allowed", json_boolean(allowed));
    json_object_set_new(outcome, "reason", json_vsprintf(format, args));
}

void outcome_allow(json_t *outcome, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    conclude(outcome, true, format, args);
    va_end(args);
}

void outcome_refuse(json_t *outcome, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    conclude(outcome, false, format, args);
    va_end(args);
}

void outcome_add_note(json_t *outcome, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    json_array_append_new(JSON_AT(outcome, "notes"), json_pack("{so}", "text", json_vsprintf(format, args)));
    va_end(args);
}

void outcomes_done(struct outcomes *outcomes)
{
    json_decref(outcomes->by_text);
    json_decref(outcomes->seen);
}

void outcomes_add(struct outcomes *outcomes, json_t *outcome, json_t *endpoint)
{
    if (!outcomes->by_text)
        *outcomes = (struct outcomes){json_object(), json_object()};
    AUTO_BUFFER struct buffer key = {0};
    json_add_to_buffer(&key, outcome, JSON_COMPACT);
    if (!json_object_get(outcomes->by_text, buffer_text(&key)))
        json_object_set(outcomes->by_text, buffer_text(&key), outcome);
    json_decref(outcome);
    if (!endpoint)
        return;
    json_t *endpoints = JSON_AT(outcomes->by_text, buffer_text(&key), "endpoints");
    json_add_to_buffer(&key, endpoint, JSON_COMPACT);
    if (!json_object_get(outcomes->seen, buffer_text(&key)))
        json_array_append(endpoints, endpoint);
    json_object_set_new(outcomes->seen, buffer_text(&key), endpoint);
}

json_t *outcomes_to_json(const struct outcomes *outcomes)
{
    json_t *list = must_allocate(json_array()), *outcome;
    size_t refusals = 0;
    const char *key;
    json_object_foreach (outcomes->by_text, key, outcome) {
        if (outcome_is_allowed(outcome))
            json_array_append(list, outcome);
        else
            json_array_insert(list, refusals++, outcome);
    }
    return list;
}
