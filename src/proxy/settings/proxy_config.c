#include "proxy/settings/proxy_config.h"

#include "base/file.h"
#include "kube/yaml.h"
#include "proxy/settings/workers.h"

#define MAX_MESH_FILE_SIZE (4 * MIB)
#define METADATA_PREFIX "ISTIO_META_"

static void set_default(const char *variable, const char *value)
{
    if (value && text_is_empty(getenv(variable)))
        setenv(variable, value, true);
}

static struct error *apply_metadata(json_t *metadata)
{
    if (!json_is_object(metadata))
        return error_new(EINVAL, "expected a map");
    const char *key;
    json_t *value;
    json_object_foreach (metadata, key, value) {
        if (json_is_object(value) || json_is_array(value) || strchr(key, '='))
            return error_new(EINVAL, "%s: expected a variable and its text", key);
        AUTO_BUFFER struct buffer text = {0};
        if (json_is_string(value) || json_is_null(value))
            buffer_add_text(&text, json_text(value));
        else
            json_add_to_buffer(&text, value, JSON_ENCODE_ANY);
        bool has_prefix = slice_starts_with(slice_of_text(key), METADATA_PREFIX);
        AUTO_FREE char *variable = xasprintf("%s%s", has_prefix ? "" : METADATA_PREFIX, key);
        set_default(variable, buffer_text(&text));
    }
    return NULL;
}

/* Gives `prefix` and the number, unless *text is set already. */
static struct error *read_number(const json_t *value, int min, int max, const char *prefix, struct arena *arena,
                                 const char **text)
{
    json_int_t number = json_integer_value(value);
    if (!json_is_integer(value) || number < min || number > max)
        return error_new(EINVAL, "expected a number from %d to %d", min, max);
    if (!*text)
        *text = arena_printf(arena, "%s%d", prefix, (int)number);
    return NULL;
}

static struct error *apply_field(const char *source, const char *key, json_t *value, struct proxy_settings *settings)
{
    if (text_equal(key, "proxyMetadata"))
        return apply_metadata(value);
    if (text_equal(key, "proxyAdminPort"))
        return read_number(value, 1, UINT16_MAX, "localhost:", &settings->arena, &settings->admin_address);
    if (text_equal(key, "statsPort"))
        return read_number(value, 1, UINT16_MAX, ":", &settings->arena, &settings->metrics_address);
    if (text_equal(key, "concurrency")) {
        const char *count = NULL;
        TRY(read_number(value, 0, MAX_WORKERS, "", &settings->arena, &count));
        set_default("ZTUNNEL_WORKER_THREADS", count);
    } else if (text_equal(key, "discoveryAddress")) {
        if (!strchr(json_text(value), ':'))
            return error_new(EINVAL, "expected HOST:PORT");
        set_default("XDS_ADDRESS", json_text(value));
    } else {
        log_warn("proxy", "%s: %s is ignored: the node proxy has no such setting", source, key);
    }
    return NULL;
}

static struct error *apply_fields(const char *source, json_t *config, struct proxy_settings *settings)
{
    if (config && !json_is_null(config) && !json_is_object(config))
        return error_new(EINVAL, "%s: expected a map", source);
    const char *key;
    json_t *value;
    json_object_foreach (config, key, value) {
        if (!json_is_null(value))
            TRY(error_wrap(apply_field(source, key, value, settings), "%s: %s", source, key));
    }
    return NULL;
}

/* Whatever is set first stays, so the stronger source goes first. */
struct error *proxy_config_apply(const char *mesh_file, struct proxy_settings *settings)
{
    AUTO_JSON json_t *config = NULL, *mesh = NULL;
    TRY(yaml_parse("PROXY_CONFIG", slice_of_text(text_or(getenv("PROXY_CONFIG"), "")), &config));
    TRY(apply_fields("PROXY_CONFIG", config, settings));

    AUTO_BUFFER struct buffer text = {0};
    AUTO_ERROR struct error *error = file_read(mesh_file, MAX_MESH_FILE_SIZE, &text);
    if (error)
        return error->code == ENOENT ? NULL : TAKE_PTR(error);
    TRY(yaml_parse(mesh_file, buffer_slice(&text), &mesh));
    AUTO_FREE char *source = xasprintf("%s: defaultConfig", mesh_file);
    return apply_fields(source, JSON_AT(mesh, "defaultConfig"), settings);
}
