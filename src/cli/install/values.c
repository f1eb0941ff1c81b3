#include "cli/install/values.h"

#include "base/file.h"
#include "cli/command.h"
#include "cli/install/chart.h"
#include "kube/schema/formats.h"
#include "kube/yaml.h"

#include <unistd.h>

#define MAX_FILE_BYTES (4 * MIB)
#define ISTIO_CHART_KEYS                                                                                               \
    "global pilot cni ztunnel base gateways istiodRemote telemetry sidecarInjectorWebhook defaultRevision "            \
    "revisionTags experimental"
#define OPERATOR_KEYS "profile hub tag namespace components values compatibilityVersion"

void values_set(json_t *values, const char *path, json_t *value)
{
    AUTO_BUFFER struct buffer key = {0};
    for (; *path; path++) {
        if (*path != '.') {
            path += path[0] == '\\' && path[1] == '.';
            buffer_add_byte(&key, (uint8_t)*path);
            continue;
        }
        values = value ? json_ensure_object(values, buffer_text(&key)) : JSON_AT(values, buffer_text(&key));
        buffer_truncate(&key, 0);
    }
    if (value)
        json_object_set_new(values, buffer_text(&key), value);
    else
        json_object_del(values, buffer_text(&key));
}

void values_merge(json_t *values, const json_t *more)
{
    json_t *copy = json_deep_copy(more);
    json_object_update_recursive(values, copy);
    json_decref(copy);
}

static struct error *read_helm_value(json_t *values, const char *file, const struct source_member *member)
{
    AUTO_JSON json_t *defaults = chart_default_values();
    const char *key = member->key;
    AUTO_FREE char *path = xasprintf("%s%s", words_include(ISTIO_CHART_KEYS, key) ? "values." : "", key);
    if (words_include(ISTIO_CHART_KEYS " " OPERATOR_KEYS " meshConfig", key))
        return values_translate(values, &(struct istio_field){file, path, key, member});
    if (!json_object_get(defaults, key))
        return source_error(file, member->line, "neither Lateen's chart nor Istio's has a value \"%.100s\"", key);
    json_t *value = NULL;
    TRY(source_to_json(file, member->value, &value));
    AUTO_JSON json_t *more = json_pack("{so}", key, value);
    values_merge(values, more);
    return NULL;
}

static struct error *read_operator_field(json_t *values, const char *file, const struct source_member *member)
{
    AUTO_FREE char *shown = xasprintf("spec.%s", member->key);
    return values_translate(values, &(struct istio_field){file, member->key, shown, member});
}

static struct error *read_document(json_t *values, const char *file, const struct source_node *root)
{
    const char *kind = source_text(source_get(root, "kind"));
    if (*kind && !text_equal(kind, "IstioOperator"))
        return source_error(file, root->line, "expected Helm values or an IstioOperator, not a %.100s", kind);
    if (!*kind && source_get(root, "apiVersion"))
        return source_error(file, root->line, "it has an apiVersion, but lacks \"kind: IstioOperator\"");
    const struct source_node *fields = *kind ? source_get(root, "spec") : root;
    if (!fields || fields->type == SOURCE_NULL)
        return NULL;
    if (fields->type != SOURCE_MAP)
        return source_error(file, fields->line, "expected a map of %s", *kind ? "the spec's fields" : "Helm values");
    AUTO_JSON json_t *whole = NULL;
    TRY(source_to_json(file, root, &whole)); /* It refuses a key that is given twice. */
    struct error *(*read_member)(json_t *, const char *, const struct source_member *) =
        *kind ? read_operator_field : read_helm_value;
    /* In an IstioOperator, "values" wins over the other fields wherever it stands. */
    const struct source_member *last = source_find(fields, "values");
    for (const struct source_member *member = fields->members; member < fields->members + fields->count; member++) {
        if (member != last && source_find(fields, member->key) == member)
            TRY(read_member(values, file, member));
    }
    return last ? read_member(values, file, last) : NULL;
}

static struct error *read_text(json_t *values, const char *file, struct slice text)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_VECTOR struct source_documents roots = {0};
    TRY(source_read(&arena, file, text, &roots));
    if (roots.len == 0)
        command_warn("%s has no values", file);
    VECTOR_FOR_EACH (root, &roots)
        TRY(read_document(values, file, *root));
    return NULL;
}

struct error *values_read_file(json_t *values, const char *path)
{
    AUTO_BUFFER struct buffer text = {0};
    bool is_stdin = text_equal(path, "-");
    const char *name = is_stdin ? "<stdin>" : path;
    struct error *error =
        is_stdin ? file_read_fd(STDIN_FILENO, name, MAX_FILE_BYTES, &text) : file_read(path, MAX_FILE_BYTES, &text);
    if (error)
        error->code = EINVAL;
    return error ? error : read_text(values, name, buffer_slice(&text));
}

/* As with Helm, 1.10, 010 and "yes" are text, and {a,b} is a list. What is quoted or in brackets is YAML. */
static struct error *parse_setting(struct slice text, json_t **ret)
{
    AUTO_FREE char *copy = slice_dup(text);
    uint64_t number;
    bool is_number = slice_parse_uint(text, INT64_MAX, &number) && (copy[0] != '0' || text.len == 1);
    if (text.len == 0 || !(is_number || strchr("[{\"'", copy[0]) || words_include("true false null", copy))) {
        *ret = json_string(copy);
        return NULL;
    }
    if (text.len > 2 && copy[0] == '{' && copy[text.len - 1] == '}' && !strchr(copy, ':')) {
        copy[0] = '[';
        copy[text.len - 1] = ']';
    }
    return yaml_parse("--set", slice_of_text(copy), ret);
}

struct error *values_read_setting(json_t *values, const char *assignment)
{
    struct slice text = slice_of_text(assignment), path;
    if (!text_is_utf8(text) || !slice_take_until(&text, '=', &path) || path.len == 0)
        return error_new(EINVAL, "--set takes PATH=VALUE, not \"%s\"", assignment);
    AUTO_FREE char *key = slice_dup(path);
    json_t *value = NULL;
    TRY(parse_setting(text, &value));
    AUTO_JSON json_t *one = json_object();
    values_set(one, key, value);
    AUTO_BUFFER struct buffer document = {0};
    json_add_to_buffer(&document, one, JSON_COMPACT);
    return read_text(values, "--set", buffer_slice(&document));
}

struct error *values_set_image(json_t *values, const char *reference)
{
    AUTO_FREE char *repository = xstrdup(reference);
    char *digest = strchr(repository, '@');
    if (digest)
        *digest++ = '\0';
    char *tag = strrchr(repository, ':');
    tag = tag && !strchr(tag, '/') ? tag : NULL;
    if (tag)
        *tag++ = '\0';
    if (!*repository || !text_is_utf8(slice_of_text(reference)))
        return error_new(EINVAL, "--image takes REPOSITORY[:TAG][@DIGEST], not \"%s\"", reference);
    values_set(values, "image.repository", json_string(repository));
    values_set(values, "image.tag", json_string(text_or(tag, "")));
    values_set(values, "image.digest", json_string(text_or(digest, "")));
    return NULL;
}
