#include "translate/inject/overlay.h"

#include "base/text.h"
#include "kube/schema/formats.h"

static const char *merge_key_of(const char *field)
{
    static const char *const keys[][2] = {
        {"env", "name"}, {"ports", "containerPort"}, {"volumeMounts", "mountPath"}, {"volumeDevices", "devicePath"}};
    for (size_t i = 0; i < ARRAY_LEN(keys); i++) {
        if (text_equal(field, keys[i][0]))
            return keys[i][1];
    }
    return NULL;
}

/* A probe or a hook has one action, and a variable one source. The API server refuses a merge that leaves two. */
static void remove_rivals(json_t *base, const char *field)
{
    static const char *const choices[] = {"exec httpGet tcpSocket grpc sleep", "value valueFrom"};
    for (size_t i = 0; i < ARRAY_LEN(choices); i++) {
        struct slice rest = slice_of_text(choices[i]), rival;
        while (words_include(choices[i], field) && slice_take_field(&rest, ' ', &rival)) {
            AUTO_FREE char *name = slice_dup(rival);
            if (!text_equal(name, field))
                json_object_del(base, name);
        }
    }
}

void overlay_object(json_t *base, const json_t *over)
{
    const char *field;
    json_t *value;
    json_object_foreach ((json_t *)over, field, value) {
        if (json_is_null(value)) {
            json_object_del(base, field);
            continue;
        }
        remove_rivals(base, field);
        if (json_is_object(value))
            overlay_object(json_ensure_object(base, field), value);
        else if (json_is_array(value) && merge_key_of(field))
            overlay_list(base, field, merge_key_of(field), value);
        else
            json_object_set_new(base, field, json_deep_copy(value));
    }
}

static char *identity_of(const json_t *item, const char *key)
{
    const json_t *value = JSON_AT(item, key);
    return json_is_integer(value) ? xasprintf("%lld", (long long)json_integer_value(value)) : xstrdup(json_text(value));
}

void overlay_list(json_t *parent, const char *field, const char *key, const json_t *over)
{
    if (json_array_size(over) > 0 && !json_is_array(JSON_AT(parent, field)))
        json_object_set_new(parent, field, json_array());
    AUTO_JSON json_t *by_identity = json_object();
    json_t *list = JSON_AT(parent, field), *item;
    size_t i;
    json_array_foreach (list, i, item) {
        AUTO_FREE char *identity = identity_of(item, key);
        json_object_set(by_identity, identity, item);
    }
    json_array_foreach (over, i, item) {
        AUTO_FREE char *identity = identity_of(item, key);
        if (!json_is_object(JSON_AT(by_identity, identity)))
            json_array_append(list, json_ensure_object(by_identity, identity));
        overlay_object(JSON_AT(by_identity, identity), item);
    }
}
