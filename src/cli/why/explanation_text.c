#include "cli/why/explanation.h"

#include "kube/yaml.h"

/* Beyond these the text gives a count; the JSON has everything. */
enum { ENDPOINTS_SHOWN = 3, FIELDS_SHOWN = 6, OUTCOMES_SHOWN = 8 };
enum { LABEL_WIDTH = 9, LINE_WIDTH = 110 };

/* A line under a label. Users' text is escaped, so that it stays on its line. */
static PRINTF_LIKE(3, 4) void add_line(struct buffer *out, const char *label, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);
    if (label)
        buffer_printf(out, "  %-*s", LABEL_WIDTH, label);
    text_add_printable(out, slice_of_text(text));
    buffer_add_byte(out, '\n');
}

static void add_more(struct buffer *out, size_t count, size_t shown, const char *what)
{
    if (count > shown)
        add_line(out, "", "  ... and %zu more %s; -o json lists all", count - shown, what);
}

static bool is_set(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

static void write_route(const json_t *outcome, struct buffer *out)
{
    const json_t *service = JSON_AT(outcome, "service"), *endpoints = JSON_AT(outcome, "endpoints");
    AUTO_FREE char *via =
        service ? xasprintf("service %s/%s", JSON_TEXT(service, "namespace"), JSON_TEXT(service, "name")) : xstrdup("");
    size_t count = json_array_size(endpoints);
    if (count == 0 && service)
        add_line(out, "route", "%s", via);
    for (size_t i = 0; i < min_size(count, ENDPOINTS_SHOWN); i++) {
        const json_t *endpoint = json_array_get(endpoints, i);
        const char *kind = JSON_TEXT(endpoint, "kind");
        AUTO_BUFFER struct buffer line = {0};
        if (service)
            buffer_printf(&line, "%*s %s ", (int)strlen(via), i == 0 ? via : "", i == 0 ? "->" : "or");
        if (JSON_AT(endpoint, "name"))
            buffer_printf(&line, "%s %s/%s at ", text_equal(kind, "Pod") ? "pod" : kind,
                          JSON_TEXT(endpoint, "namespace"), JSON_TEXT(endpoint, "name"));
        buffer_add_text(&line, JSON_TEXT(endpoint, "address"));
        if (!text_is_empty(JSON_TEXT(endpoint, "node")))
            buffer_printf(&line, " on %s", JSON_TEXT(endpoint, "node"));
        add_line(out, i == 0 ? "route" : "", "%s", buffer_text(&line));
    }
    add_more(out, count, ENDPOINTS_SHOWN, "endpoints");
}

static void write_identities(const json_t *client, const json_t *outcome, struct buffer *out)
{
    const json_t *waypoint = JSON_AT(outcome, "waypoint"), *gateway = JSON_AT(outcome, "gateway");
    if (gateway) {
        add_line(out, "gateway", "of network %s, in cluster %s, as %s", JSON_TEXT(gateway, "network"),
                 JSON_TEXT(gateway, "cluster"), JSON_TEXT(gateway, "identity"));
        add_line(out, "mTLS", "from %s", JSON_TEXT(client, "identity"));
        add_line(out, "", "to   %s, which the gateway cannot read", JSON_TEXT(outcome, "serverIdentity"));
    } else if (waypoint) {
        add_line(out, "waypoint", "%s/%s", JSON_TEXT(waypoint, "namespace"), JSON_TEXT(waypoint, "name"));
        add_line(out, "mTLS", "from %s", JSON_TEXT(client, "identity"));
        add_line(out, "", "via  %s", JSON_TEXT(waypoint, "identity"));
        if (JSON_AT(outcome, "protocol"))
            add_line(out, "", "to   %s", text_or(JSON_TEXT(outcome, "serverIdentity"), "the server in plaintext"));
    } else if (JSON_AT(outcome, "serverIdentity")) {
        add_line(out, "mTLS", "from %s", JSON_TEXT(client, "identity"));
        add_line(out, "", "to   %s", JSON_TEXT(outcome, "serverIdentity"));
    } else if (JSON_AT(outcome, "protocol")) {
        add_line(out, "mTLS", "none: plaintext%s",
                 JSON_AT(client, "identity") ? "" : ", as the client is outside the mesh");
    }
}

static char *place_of(const json_t *remark)
{
    if (!JSON_AT(remark, "file"))
        return xstrdup(JSON_TEXT(remark, "field"));
    return xasprintf("%s (%s:%lld)", JSON_TEXT(remark, "field"), JSON_TEXT(remark, "file"),
                     (long long)json_integer_value(JSON_AT(remark, "line")));
}

static void write_field(const json_t *remark, const char *joint, struct buffer *out)
{
    AUTO_FREE char *place = place_of(remark);
    const char *text = JSON_TEXT(remark, "text");
    if (LABEL_WIDTH + strlen(place) + strlen(text) <= LINE_WIDTH) {
        add_line(out, "", "  %s%s %s", place, joint, text);
    } else {
        add_line(out, "", "  %s%s", place, joint);
        add_line(out, "", "    %s", text);
    }
}

static char *title_of(const json_t *object)
{
    const char *namespace = JSON_TEXT(object, "namespace");
    return xasprintf("%s %s%s%s", JSON_TEXT(object, "kind"), namespace, *namespace ? "/" : "",
                     JSON_TEXT(object, "name"));
}

static void write_policy(const json_t *policy, struct buffer *out)
{
    AUTO_FREE char *title = title_of(policy);
    bool matched = is_set(policy, "matched");
    if (!JSON_AT(policy, "strict"))
        add_line(out, "policy", "%s (%s%s) %s", title, JSON_TEXT(policy, "action"),
                 is_set(policy, "dryRun") ? ", dry run" : "", matched ? "matches" : "does not match");
    else if (is_set(policy, "strict"))
        add_line(out, "policy", "%s (STRICT) is %s", title, matched ? "not met" : "met");
    else
        add_line(out, "policy", "%s accepts plaintext on this port", title);
    const json_t *fields = JSON_AT(policy, "fields");
    for (size_t i = 0; i < min_size(json_array_size(fields), FIELDS_SHOWN); i++)
        write_field(json_array_get(fields, i), "", out);
    add_more(out, json_array_size(fields), FIELDS_SHOWN, "fields");
}

static void write_note(const json_t *note, struct buffer *out)
{
    AUTO_FREE char *title = JSON_AT(note, "kind") ? title_of(note) : NULL;
    add_line(out, "note", "%s", title ? title : JSON_TEXT(note, "text"));
    if (title)
        write_field(note, ":", out);
}

static void write_suggestion(const json_t *suggestion, struct buffer *out)
{
    add_line(out, "remedy", "%s", JSON_TEXT(suggestion, "text"));
    const json_t *value = JSON_AT(suggestion, JSON_AT(suggestion, "manifest") ? "manifest" : "condition");
    AUTO_BUFFER struct buffer yaml = {0};
    if (value)
        yaml_add(&yaml, value);
    for (struct slice rest = buffer_slice(&yaml), line; slice_take_until(&rest, '\n', &line);)
        add_line(out, "", "  %.*s", SLICE_ARGS(line));
}

static void write_outcome(const json_t *client, const json_t *outcome, struct buffer *out)
{
    write_route(outcome, out);
    write_identities(client, outcome, out);
    JSON_FOR_EACH (item, JSON_AT(outcome, "policies"))
        write_policy(item, out);
    JSON_FOR_EACH (item, JSON_AT(outcome, "notes"))
        write_note(item, out);
    JSON_FOR_EACH (item, JSON_AT(outcome, "suggestions"))
        write_suggestion(item, out);
    add_line(out, NULL, "%s: %s.", outcome_is_allowed(outcome) ? "Allowed" : "Refused", JSON_TEXT(outcome, "reason"));
}

void explanation_write(const json_t *explanation, struct buffer *out)
{
    const json_t *client = JSON_AT(explanation, "client"), *outcomes = JSON_AT(explanation, "outcomes");
    add_line(out, NULL, "%s/%s -> %s", JSON_TEXT(client, "namespace"), JSON_TEXT(client, "name"),
             JSON_TEXT(explanation, "destination"));
    size_t endpoints = 0, refusing = 0;
    JSON_FOR_EACH (outcome, outcomes) {
        size_t count = max_size(json_array_size(JSON_AT(outcome, "endpoints")), 1);
        endpoints += count;
        refusing += outcome_is_allowed(outcome) ? 0 : count;
        if (outcome_index < OUTCOMES_SHOWN) {
            buffer_add_text(out, outcome_index > 0 ? "\n" : "");
            write_outcome(client, outcome, out);
        }
    }
    add_more(out, json_array_size(outcomes), OUTCOMES_SHOWN, "outcomes");
    if (refusing > 0 && refusing < endpoints)
        buffer_printf(out, "\nSome connections fail: %zu of the %zu endpoints %s them.\n", refusing, endpoints,
                      refusing == 1 ? "refuses" : "refuse");
}
