#include "mirror.h"

#include "kube/patch.h"

struct mirror mirror_new(const struct translator_settings *settings)
{
    return (struct mirror){translator_new(settings), mesh_index_new(), json_object(), {0}};
}

struct mirror mirror_with_config(const char *mesh_config)
{
    AUTO(mesh_config_release) struct mesh_config *config = NULL;
    assert_ok(mesh_config_parse(slice_of_text(mesh_config), &config));
    return mirror_new(&(struct translator_settings){.config = config});
}

void mirror_done(struct mirror *mirror)
{
    translator_free(mirror->translator);
    mesh_index_free(mirror->mesh);
    json_decref(mirror->encodings);
    buffer_done(&mirror->events);
}

static void assert_policies_exist(const struct mesh_index *mesh, const struct workload *workload)
{
    for (uint32_t i = 0; workload && i < workload->policy_count; i++)
        assert_non_null(mesh_policy(mesh, workload->policies[i]));
}

static void on_changed(void *context, enum translated_type type, const char *name, struct slice encoding)
{
    struct mirror *mirror = context;
    buffer_printf(&mirror->events, "+%s ", name);
    AUTO_BUFFER struct buffer hex = {0};
    text_add_hex(&hex, encoding);
    assert_string_not_equal(JSON_TEXT(mirror->encodings, name), buffer_text(&hex));
    json_object_set_new(mirror->encodings, name, json_string(buffer_text(&hex)));
    if (type == TRANSLATED_POLICY) {
        const struct policy *policy = NULL;
        assert_ok(policy_decode(encoding, NULL, &policy));
        assert_string_equal(policy->key, name);
        mesh_put_policy(mirror->mesh, policy);
        return;
    }
    struct mesh_address address = {0};
    assert_ok(mesh_address_decode(encoding, NULL, 0, &address));
    assert_policies_exist(mirror->mesh, address.workload);
    mesh_put_address(mirror->mesh, address);
}

static void on_removed(void *context, enum translated_type type, const char *name)
{
    struct mirror *mirror = context;
    buffer_printf(&mirror->events, "-%s ", name);
    assert_int_equal(json_object_del(mirror->encodings, name), 0);
    if (type != TRANSLATED_POLICY) {
        mesh_remove_address(mirror->mesh, name);
        return;
    }
    mesh_remove_policy(mirror->mesh, name);
    size_t cursor = 0;
    for (const struct workload *workload; (workload = mesh_next_workload(mirror->mesh, &cursor));)
        assert_policies_exist(mirror->mesh, workload);
}

const char *mirror_flush(struct mirror *mirror)
{
    buffer_truncate(&mirror->events, 0);
    translator_flush(mirror->translator, &(struct translator_output){on_changed, on_removed, mirror});
    return buffer_text(&mirror->events);
}

json_t *make_object(enum kind kind, const char *name, const char *body)
{
    const char *slash = strchr(name, '/');
    AUTO_FREE char *namespace = slice_dup(slice_of(name, slash ? slash - name : 0));
    AUTO_JSON json_t *named = object_new((struct object_ref){kind, namespace, slash ? slash + 1 : name});
    AUTO_JSON json_t *rest = yaml("%s", body);
    return patch_merge(rest, named);
}

struct error *mirror_try(struct mirror *mirror, enum kind kind, const char *name, const char *body)
{
    AUTO_JSON json_t *object = make_object(kind, name, body);
    struct error *error = translator_put(mirror->translator, kind, object);
    mirror_flush(mirror);
    return error;
}

const char *mirror_put(struct mirror *mirror, enum kind kind, const char *name, const char *body)
{
    assert_ok(mirror_try(mirror, kind, name, body));
    return buffer_text(&mirror->events);
}

const char *mirror_delete(struct mirror *mirror, enum kind kind, const char *name)
{
    AUTO_JSON json_t *object = make_object(kind, name, "");
    translator_delete(mirror->translator, object_ref_of(kind, object));
    return mirror_flush(mirror);
}

const struct workload *mirror_pod(const struct mirror *mirror, const char *name)
{
    AUTO_FREE char *uid = xasprintf("Kubernetes//Pod/%s", name);
    return must_allocate((void *)mesh_workload(mirror->mesh, uid));
}

void assert_fields(json_t *actual, const char *expected_yaml)
{
    AUTO_JSON json_t *fields = yaml("%s", expected_yaml);
    const char *key;
    json_t *value;
    json_object_foreach (fields, key, value) {
        json_t *found = JSON_AT(actual, key);
        json_object_set(fields, key, found ? found : json_null());
    }
    json_decref(actual);
    assert_json(fields, expected_yaml);
}

void assert_members(const struct mirror *mirror, const char *service_key, const char *expected_yaml)
{
    const struct service *service = mesh_service(mirror->mesh, service_key);
    assert_non_null(service);
    AUTO_JSON json_t *dump = service_to_json(mirror->mesh, service);
    AUTO_JSON json_t *members = json_object();
    const char *uid;
    json_t *endpoints = JSON_AT(dump, "endpoints"), *endpoint;
    json_object_foreach (endpoints, uid, endpoint)
        json_object_set(members, strrchr(uid, '/') + 1, JSON_AT(endpoint, "port"));
    assert_json(members, expected_yaml);
}

void assert_service(const struct mirror *mirror, const char *key, const char *expected_yaml)
{
    assert_fields(service_to_json(mirror->mesh, must_allocate((void *)mesh_service(mirror->mesh, key))), expected_yaml);
}

static void describe_notice(void *out, const struct notice *notice)
{
    buffer_printf(out, "%s: %s\n", notice->field, notice->text);
}

void assert_object_notices(const struct mirror *mirror, enum kind kind, const char *name, const char *expected)
{
    AUTO_JSON json_t *object = make_object(kind, name, "");
    AUTO_BUFFER struct buffer notices = {0};
    translator_object_notices(mirror->translator, object_ref_of(kind, object), describe_notice, &notices);
    if (*expected ? !strstr(buffer_text(&notices), expected) : notices.len > 0)
        fail_msg("expected \"%s\" of %s, not \"%s\"", expected, name, buffer_text(&notices));
}

json_t *mirror_plan_status(struct mirror *mirror, enum kind kind, const char *name)
{
    AUTO_JSON json_t *object = make_object(kind, name, "");
    AUTO_STATUS_PATCH struct status_patch patch =
        translator_plan_status(mirror->translator, object_ref_of(kind, object), 0);
    return json_incref(patch.merge);
}

void assert_conditions(struct mirror *mirror, enum kind kind, const char *name, const char *expected_yaml)
{
    AUTO_JSON json_t *merge = mirror_plan_status(mirror, kind, name);
    AUTO_JSON json_t *brief = json_object();
    size_t i;
    json_t *conditions = JSON_AT(merge, "status", "conditions"), *condition;
    json_array_foreach (conditions, i, condition)
        json_object_set_new(brief, JSON_TEXT(condition, "type"),
                            json_sprintf("%s %s", JSON_TEXT(condition, "status"), JSON_TEXT(condition, "reason")));
    assert_json(brief, expected_yaml);
}
