/* Where the sidecar's containers and volumes stand among the pod's, and the annotation that lists them. */
#include "translate/inject/injection.h"

#include "translate/inject/overlay.h"

static json_t *names_of(const json_t *items)
{
    json_t *names = json_array();
    for (size_t i = 0; i < json_array_size(items); i++)
        json_array_append(names, JSON_AT(json_array_get(items, i), "name"));
    if (json_array_size(names) > 0)
        return names;
    json_decref(names);
    return json_null();
}

static void write_status(struct injection *injection, const json_t *secrets)
{
    AUTO_JSON json_t *init = json_array(), *regular = json_array();
    json_array_append(init, injection->capturer);
    json_array_append(injection->is_native ? init : regular, injection->proxy);
    AUTO_JSON json_t *status = json_pack("{so so so so sO}", "initContainers", names_of(init), "containers",
                                         names_of(regular), "volumes", names_of(injection->volumes), "imagePullSecrets",
                                         names_of(secrets), "revision", JSON_AT(injection->settings, "revision"));
    AUTO_BUFFER struct buffer text = {0};
    json_add_to_buffer(&text, status, JSON_COMPACT);
    json_object_set_new(injection->annotations, SIDECAR_STATUS_ANNOTATION, json_string(buffer_text(&text)));
}

void injection_place_containers(struct injection *injection)
{
    json_t *init = JSON_AT(injection->spec, "initContainers"), *regular = JSON_AT(injection->spec, "containers");
    bool holds = json_is_true(JSON_AT(injection->config, "holdApplicationUntilProxyStarts"));
    if (injection->is_native)
        json_array_insert(init, 0, injection->proxy);
    else
        json_array_insert(regular, holds ? 0 : json_array_size(regular), injection->proxy);
    /* With no proxy to carry it yet, the traffic of the user's init containers is better left uncaptured. */
    bool is_last = !injection->is_native && text_equal(JSON_TEXT(injection->capturer, "name"), SIDECAR_INIT_CONTAINER);
    if (injection->capturer)
        json_array_insert(init, is_last ? json_array_size(init) : 0, injection->capturer);
    if (json_array_size(init) == 0)
        json_object_del(injection->spec, "initContainers");

    AUTO_JSON json_t *secrets = json_array();
    const json_t *names = JSON_AT(injection->settings, "imagePullSecrets");
    for (size_t i = 0; i < json_array_size(names); i++)
        json_array_append_new(secrets, json_pack("{sO}", "name", json_array_get(names, i)));
    overlay_list(injection->spec, "imagePullSecrets", "name", secrets);
    overlay_list(injection->spec, "volumes", "name", injection->volumes);
    write_status(injection, secrets);
}
