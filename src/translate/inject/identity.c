/* Whom the proxy runs as. The capture rules know its traffic by that alone. */
#include "translate/inject/injection.h"

static json_int_t id_of(const struct injection *injection, const json_t *container, const char *field)
{
    const json_t *own = JSON_AT(container, "securityContext", field);
    return json_integer_value(own ? own : JSON_AT(injection->spec, "securityContext", field));
}

static const json_t *find_application_with(const struct injection *injection, const char *field, json_int_t id)
{
    for (size_t i = 0; i < ARRAY_LEN(container_lists); i++) {
        JSON_FOR_EACH (container, JSON_AT(injection->spec, container_lists[i])) {
            if (id_of(injection, container, field) == id)
                return container;
        }
    }
    return NULL;
}

/* The last of OpenShift's "FIRST/COUNT" or "FIRST-LAST". Applications get the first. */
static json_int_t allotted_id(const struct injection *injection, const char *key, json_int_t fallback)
{
    struct slice ranges = slice_of_text(JSON_TEXT(injection->request->namespace_annotations, key)), range, first_text;
    uint64_t first, second;
    if (!slice_take_field(&ranges, ',', &range))
        return fallback;
    bool is_count = slice_contains(range, '/');
    if (!slice_take_until(&range, is_count ? '/' : '-', &first_text) ||
        !slice_parse_uint(first_text, INT32_MAX, &first) || !slice_parse_uint(range, INT32_MAX, &second) || second == 0)
        return fallback;
    return (json_int_t)(is_count ? first + second - 1 : second);
}

struct error *injection_make_security_context(struct injection *injection, json_t **ret)
{
    bool binds_low_ports = false;
    TRY(injection_switch(injection, SIDECAR_KEY("capNetBindService"), &binds_low_ports));
    json_int_t user = allotted_id(injection, "openshift.io/sa.scc.uid-range", SIDECAR_DEFAULT_ID);
    json_int_t group = allotted_id(injection, "openshift.io/sa.scc.supplemental-groups", user);
    AUTO_JSON json_t *added = json_array();
    if (injection->capture.mode == INTERCEPTION_TPROXY)
        json_array_append_new(added, json_string("NET_ADMIN"));
    if (binds_low_ports)
        json_array_append_new(added, json_string("NET_BIND_SERVICE"));
    *ret = security_context_new(json_array_size(added) > 0 ? 0 : user, group, added);

    /* OpenShift gives each container that the user wrote the same ID before any webhook runs. */
    json_t *wished = JSON_AT(injection->overrides, SIDECAR_CONTAINER, "securityContext");
    json_int_t wished_user = json_integer_value(JSON_AT(wished, "runAsUser"));
    if (json_is_true(JSON_AT(injection->settings, "openshift")) && wished_user != 0 &&
        find_application_with(injection, "runAsUser", wished_user))
        json_object_del(wished, "runAsUser");
    return NULL;
}

json_t *security_context_new(json_int_t user, json_int_t group, json_t *capabilities)
{
    return must_allocate(json_pack(
        "{sI sI sb sb sb s{ss} s{s[s] sO*}}", "runAsUser", user, "runAsGroup", group, "runAsNonRoot", user != 0,
        "allowPrivilegeEscalation", false, "readOnlyRootFilesystem", true, "seccompProfile", "type", "RuntimeDefault",
        "capabilities", "drop", "ALL", "add", json_array_size(capabilities) > 0 ? capabilities : NULL));
}

static void warn_of_sharing(struct injection *injection, const char *field, uint32_t id)
{
    const json_t *container = find_application_with(injection, field, id);
    if (container && injection->capture.mode != INTERCEPTION_NONE)
        injection_warn(injection,
                       "container %.63s has %s %u, like the sidecar, so its outbound traffic bypasses the mesh",
                       JSON_TEXT(container, "name"), field, id);
}

struct error *injection_settle_identity(struct injection *injection)
{
    json_t *context = json_ensure_object(injection->proxy, "securityContext");
    if (injection->capture.mode == INTERCEPTION_TPROXY) /* Only root is given added capabilities. */
        json_object_set_new(context, "runAsUser", json_integer(0));
    if (json_integer_value(JSON_AT(context, "runAsUser")) == 0) {
        json_object_set_new(context, "runAsNonRoot", json_false());
        if (json_integer_value(JSON_AT(context, "runAsGroup")) == 0)
            return error_new(EINVAL, SIDECAR_CONTAINER ": runAsUser and runAsGroup cannot both be 0, since capture "
                                                       "could not tell the proxy from the application");
    }
    AUTO_JSON json_t *pod = json_pack("{s{sO} s{s[O]}}", "metadata", "annotations", injection->annotations, "spec",
                                      "containers", injection->proxy);
    injection->capture_settings = sidecar_capture_settings(pod);
    TRY(sidecar_capture_read(injection->capture_settings, &injection->capture));
    warn_of_sharing(injection, "runAsUser", injection->capture.uid);
    warn_of_sharing(injection, "runAsGroup", injection->capture.gid);
    return NULL;
}
