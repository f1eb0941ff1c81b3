#include "kube/yaml.h"

#include "kube/reading/reader.h"

#include <ctype.h>
#include <yaml.h>

struct error *yaml_parse(const char *name, struct slice text, json_t **ret)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_VECTOR struct source_documents roots = {0};
    TRY(source_read(&arena, name, text, &roots));
    if (roots.len > 1)
        return source_error(name, roots.items[1]->line, "expected only one document");
    return source_to_json(name, roots.len > 0 ? roots.items[0] : &(struct source_node){0}, ret);
}

static int on_output(void *out, unsigned char *bytes, size_t len)
{
    buffer_add(out, slice_of(bytes, len));
    return 1;
}

static void emit_scalar(yaml_emitter_t *emitter, struct slice text, yaml_scalar_style_t style)
{
    yaml_event_t event;
    yaml_scalar_event_initialize(&event, NULL, NULL, (yaml_char_t *)text.data, (int)text.len, true, true, style);
    yaml_emitter_emit(emitter, &event);
}

/* Quoted if any reader could take it for something else, as some do with dates and with numbers in base 60. */
static void emit_string(yaml_emitter_t *emitter, const char *text)
{
    bool is_ambiguous = resolve_plain_scalar(text, &(struct source_node){0}) || strcmp(text, "<<") == 0 ||
                        strcmp(text, "=") == 0 || (isdigit((unsigned char)*text) && strpbrk(text, ":-"));
    emit_scalar(emitter, slice_of_text(text),
                is_ambiguous         ? YAML_DOUBLE_QUOTED_SCALAR_STYLE
                : strchr(text, '\n') ? YAML_LITERAL_SCALAR_STYLE
                                     : YAML_ANY_SCALAR_STYLE);
}

static void emit_value(yaml_emitter_t *emitter, json_t *value)
{
    yaml_event_t event;
    json_t *member;
    if (json_is_object(value)) {
        yaml_mapping_start_event_initialize(&event, NULL, NULL, true, YAML_BLOCK_MAPPING_STYLE);
        yaml_emitter_emit(emitter, &event);
        const char *key;
        json_object_foreach (value, key, member) {
            emit_string(emitter, key);
            emit_value(emitter, member);
        }
        yaml_mapping_end_event_initialize(&event);
        yaml_emitter_emit(emitter, &event);
    } else if (json_is_array(value)) {
        yaml_sequence_start_event_initialize(&event, NULL, NULL, true, YAML_BLOCK_SEQUENCE_STYLE);
        yaml_emitter_emit(emitter, &event);
        for (size_t i = 0; i < json_array_size(value); i++)
            emit_value(emitter, json_array_get(value, i));
        yaml_sequence_end_event_initialize(&event);
        yaml_emitter_emit(emitter, &event);
    } else if (json_is_string(value)) {
        emit_string(emitter, json_string_value(value));
    } else {
        AUTO_FREE char *text = must_allocate(json_dumps(value, JSON_ENCODE_ANY));
        emit_scalar(emitter, slice_of_text(text), YAML_PLAIN_SCALAR_STYLE);
    }
}

/* The emitter can fail only for want of memory, since jansson's strings are UTF-8. */
void yaml_add(struct buffer *out, const json_t *value)
{
    yaml_emitter_t emitter;
    yaml_event_t event;
    yaml_emitter_initialize(&emitter);
    yaml_emitter_set_output(&emitter, on_output, out);
    yaml_emitter_set_unicode(&emitter, true);
    yaml_emitter_set_width(&emitter, -1);
    yaml_stream_start_event_initialize(&event, YAML_UTF8_ENCODING);
    yaml_emitter_emit(&emitter, &event);
    yaml_document_start_event_initialize(&event, NULL, NULL, NULL, true);
    yaml_emitter_emit(&emitter, &event);
    emit_value(&emitter, (json_t *)value);
    yaml_document_end_event_initialize(&event, true);
    yaml_emitter_emit(&emitter, &event);
    yaml_emitter_flush(&emitter);
    yaml_emitter_delete(&emitter);
}
