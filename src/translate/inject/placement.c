/* Where the sidecar's containers stand among the pod's, and what becomes of those that have their names already. */
#include "translate/inject/injection.h"

#include "kube/schema/formats.h"
#include "translate/inject/overlay.h"

#define OVERRIDES_ANNOTATION "proxy.istio.io/overrides"
#define OWN_NAMES SIDECAR_CONTAINER " " SIDECAR_INIT_CONTAINER " " SIDECAR_VALIDATION_CONTAINER

static const char *const lists[] = {"initContainers", "containers"};

static bool is_own_name(const char *name)
{
    return *name && words_include(OWN_NAMES, name);
}

static bool status_lists(const json_t *status, const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(lists); i++) {
        const json_t *names = JSON_AT(status, lists[i]);
        for (size_t j = 0; j < json_array_size(names); j++) {
            if (text_equal(json_text(json_array_get(names, j)), name))
                return true;
        }
    }
    return false;
}

static struct error *take_from(struct injection *injection, const char *list)
{
    AUTO_JSON json_t *kept = json_array();
    json_t *all = JSON_AT(injection->spec, list), *container;
    size_t i;
    json_array_foreach (all, i, container) {
        const char *name = JSON_TEXT(container, "name");
        if (!is_own_name(name)) {
            json_array_append(kept, container);
            continue;
        }
        if (JSON_AT(injection->earlier, name) || JSON_AT(injection->overrides, name))
            return error_new(EINVAL, "spec.%s[%zu].name: another container is named %s", list, i, name);
        bool is_earlier = status_lists(injection->earlier_status, name);
        json_object_set(is_earlier ? injection->earlier : injection->overrides, name, container);
    }
    json_object_set(injection->spec, list, kept);
    return NULL;
}

static struct error *recall_overrides(struct injection *injection)
{
    AUTO_JSON json_t *saved = NULL;
    TRY(injection_map(injection, OVERRIDES_ANNOTATION, &saved));
    for (size_t i = 0; i < ARRAY_LEN(lists); i++) {
        json_t *containers = JSON_AT(saved, lists[i]), *container;
        size_t j;
        json_array_foreach (containers, j, container) {
            const char *name = JSON_TEXT(container, "name");
            if (is_own_name(name) && !JSON_AT(injection->overrides, name))
                json_object_set(injection->overrides, name, container);
        }
    }
    return NULL;
}

static struct error *save_overrides(struct injection *injection)
{
    AUTO_JSON json_t *saved = json_object();
    const char *name;
    json_t *container;
    json_object_foreach (injection->overrides, name, container) {
        AUTO_JSON json_t *one = json_pack("[O]", container);
        overlay_list(saved, text_equal(name, SIDECAR_CONTAINER) ? "containers" : "initContainers", "name", one);
    }
    AUTO_BUFFER struct buffer text = {0};
    json_add_to_buffer(&text, saved, JSON_COMPACT | JSON_SORT_KEYS);
    if (text.len > MAX_ANNOTATION_BYTES)
        return error_new(EINVAL, "spec.containers: the overrides of the sidecar's containers are longer than %d bytes",
                         MAX_ANNOTATION_BYTES);
    if (json_object_size(saved) > 0)
        json_object_set_new(injection->annotations, OVERRIDES_ANNOTATION, json_string(buffer_text(&text)));
    return NULL;
}

struct error *injection_take_containers(struct injection *injection)
{
    injection->earlier = json_object();
    injection->overrides = json_object();
    TRY(injection_map(injection, SIDECAR_STATUS_ANNOTATION, &injection->earlier_status));
    for (size_t i = 0; i < ARRAY_LEN(lists); i++)
        TRY(take_from(injection, lists[i]));
    TRY(recall_overrides(injection));
    if (json_array_size(JSON_AT(injection->spec, "containers")) == 0)
        injection->is_native = false; /* A pod needs one container that is not an init container. */
    return save_overrides(injection);
}

json_t *injection_finish_container(const struct injection *injection, json_t *rendered)
{
    /* What other webhooks have added stays, but nothing that an earlier annotation or setting chose. */
    static const char *const chosen[] = {"restartPolicy",   "lifecycle", "startupProbe", "readinessProbe",
                                         "securityContext", "resources", "ports"};
    const char *name = JSON_TEXT(rendered, "name");
    const json_t *earlier = JSON_AT(injection->earlier, name);
    json_t *container = must_allocate(earlier ? json_deep_copy(earlier) : json_object());
    for (size_t i = 0; i < ARRAY_LEN(chosen); i++)
        json_object_del(container, chosen[i]);
    overlay_object(container, rendered);

    AUTO_JSON json_t *override = json_deep_copy(JSON_AT(injection->overrides, name));
    if (text_equal(text_or(JSON_TEXT(override, "image"), "auto"), "auto")) {
        json_object_del(override, "image");
        /* The API server has filled this in, since "auto" has no tag. */
        if (text_equal(JSON_TEXT(override, "imagePullPolicy"), "Always"))
            json_object_del(override, "imagePullPolicy");
    }
    json_object_del(override, "restartPolicy");
    overlay_object(container, override);
    json_decref(rendered);
    return container;
}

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
