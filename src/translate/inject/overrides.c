/* What becomes of the containers that have the sidecar's names already: the user's, and an earlier injection's. */
#include "translate/inject/injection.h"

#include "kube/schema/formats.h"
#include "translate/inject/overlay.h"

#define OVERRIDES_ANNOTATION "proxy.istio.io/overrides"
#define OWN_NAMES SIDECAR_CONTAINER " " SIDECAR_INIT_CONTAINER " " SIDECAR_VALIDATION_CONTAINER

static bool is_own_name(const char *name)
{
    return *name && words_include(OWN_NAMES, name);
}

static bool status_lists(const json_t *status, const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(container_lists); i++) {
        JSON_FOR_EACH (listed, JSON_AT(status, container_lists[i])) {
            if (text_equal(json_text(listed), name))
                return true;
        }
    }
    return false;
}

static struct error *take_from(struct injection *injection, const char *list)
{
    AUTO_JSON json_t *kept = json_array();
    JSON_FOR_EACH (container, JSON_AT(injection->spec, list)) {
        const char *name = JSON_TEXT(container, "name");
        if (!is_own_name(name)) {
            json_array_append(kept, container);
            continue;
        }
        if (JSON_AT(injection->earlier, name) || JSON_AT(injection->overrides, name))
            return error_new(EINVAL, "spec.%s[%zu].name: another container is named %s", list, container_index, name);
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
    for (size_t i = 0; i < ARRAY_LEN(container_lists); i++) {
        JSON_FOR_EACH (container, JSON_AT(saved, container_lists[i])) {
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
    for (size_t i = 0; i < ARRAY_LEN(container_lists); i++)
        TRY(take_from(injection, container_lists[i]));
    TRY(recall_overrides(injection));
    if (json_array_size(JSON_AT(injection->spec, "containers")) == 0)
        injection->is_native = false; /* A pod needs one container that is not an init container. */
    return save_overrides(injection);
}

json_t *injection_finish_container(const struct injection *injection, json_t *rendered)
{
    /* What other webhooks have added stays. These fields are the injector's alone, and start afresh. */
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
