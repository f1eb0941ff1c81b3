#include "cli/findings.h"

static const char *const level_names[] = {"Info", "Warning", "Error"};

void findings_done(struct findings *findings)
{
    json_decref(TAKE_PTR(findings->all));
}

bool finding_level_parse(const char *name, enum finding_level *ret)
{
    for (enum finding_level level = 0; level < ARRAY_LEN(level_names); level++) {
        if (slice_is_ignoring_case(slice_of_text(name), level_names[level])) {
            *ret = level;
            return true;
        }
    }
    return false;
}

static void set_text(json_t *finding, const char *key, const char *text)
{
    if (!text_is_empty(text))
        json_object_set_new(finding, key, json_printable(text));
}

void findings_add(struct findings *findings, const struct finding_type *type, struct place place, const char *format,
                  ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);
    struct object_ref ref = {.namespace = place.namespace, .name = place.name};
    const struct manifest *manifest = !place.file && findings->manifests && kind_parse(place.kind, &ref.kind)
                                          ? manifest_set_find(findings->manifests, ref)
                                          : NULL;
    json_t *finding = json_pack("{ss ss}", "code", type->code, "level", level_names[type->level]);
    set_text(finding, "kind", place.kind);
    set_text(finding, "namespace", place.namespace);
    set_text(finding, "name", place.name);
    set_text(finding, "field", place.field);
    set_text(finding, "file", manifest ? manifest->file : place.file);
    if (manifest || place.file)
        json_object_set_new(finding, "line",
                            json_integer(manifest ? manifest_line(manifest, text_or(place.field, "")) : place.line));
    set_text(finding, "text", text);
    set_text(finding, "remedy", type->remedy);
    findings->all = findings->all ? findings->all : json_array();
    json_array_append_new(findings->all, finding);
}

static enum finding_level level_of(const json_t *finding)
{
    enum finding_level level = FINDING_ERROR;
    finding_level_parse(JSON_TEXT(finding, "level"), &level);
    return level;
}

json_t *findings_to_json(const struct findings *findings)
{
    json_t *sorted = must_allocate(json_array());
    for (int level = FINDING_ERROR; level >= FINDING_INFO; level--) {
        JSON_FOR_EACH (finding, findings->all) {
            if ((int)level_of(finding) == level)
                json_array_append(sorted, finding);
        }
    }
    return sorted;
}

bool findings_reach(const json_t *findings, enum finding_level level)
{
    JSON_FOR_EACH (finding, findings) {
        if (level_of(finding) >= level)
            return true;
    }
    return false;
}

static void write_finding(const json_t *finding, struct buffer *out)
{
    const char *namespace = JSON_TEXT(finding, "namespace"), *name = JSON_TEXT(finding, "name");
    const char *field = JSON_TEXT(finding, "field");
    buffer_printf(out, "%s [%s] (%s%s%s%s%s", JSON_TEXT(finding, "level"), JSON_TEXT(finding, "code"),
                  JSON_TEXT(finding, "kind"), *name || *namespace ? " " : "", namespace, *namespace ? "/" : "", name);
    if (JSON_AT(finding, "file"))
        buffer_printf(out, " %s:%lld", JSON_TEXT(finding, "file"),
                      (long long)json_integer_value(JSON_AT(finding, "line")));
    buffer_printf(out, ") %s%s%s\n    Remedy: %s.\n", field, *field ? ": " : "", JSON_TEXT(finding, "text"),
                  JSON_TEXT(finding, "remedy"));
}

void findings_write(const json_t *findings, size_t most, struct buffer *out)
{
    for (size_t i = 0; i < min_size(json_array_size(findings), most); i++)
        write_finding(json_array_get(findings, i), out);
    if (json_array_size(findings) > most)
        buffer_printf(out, "... and %zu more; -o json lists all.\n", json_array_size(findings) - most);
}
