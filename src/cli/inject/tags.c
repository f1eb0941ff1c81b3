#include "cli/inject/tags.h"

#include "cli/names.h"
#include "kube/conventions/sidecar.h"
#include "translate/inject/settings.h"

#define CONFIGURATIONS_PATH "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
#define RBAC_GROUP "rbac.authorization.k8s.io"
#define RBAC_PATH "/apis/" RBAC_GROUP "/v1/"
#define DEFAULT_INJECTOR "lateen-injector"
#define CHART_DECIDES                                                                                                  \
    "the tag default belongs to the chart, and follows 'lateen install --revision NAME --activate'; to manage it "     \
    "yourself, first set sidecar.defaultInjector=false"

static struct error *list_configurations(struct cluster *cluster, const char *labels, json_t **ret)
{
    return cluster_collect(cluster, &(struct store_query){KIND_MUTATING_WEBHOOK_CONFIGURATION, .labels = labels}, ret);
}

struct error *tags_list(struct cluster *cluster, json_t **ret)
{
    return list_configurations(cluster, INJECTOR_LABEL "," TAG_KEY, ret);
}

static json_t *find_named(const json_t *objects, const char *name)
{
    JSON_FOR_EACH (object, objects) {
        if (text_equal(object_name(object), name))
            return object;
    }
    return NULL;
}

static json_t *expression(const char *key, const char *operation, const char *value)
{
    return json_pack("{ss ss so*}", "key", key, "operator", operation, "values",
                     value ? json_pack("[s]", value) : NULL);
}

/* `model` is an entry of the revision's own, so that the chart alone says how a revision is called. Takes the lists. */
static json_t *entry_like(const json_t *model, const char *prefix, json_t *namespaces, json_t *pods)
{
    json_t *entry = json_deep_copy(model);
    const char *suffix = strstr(JSON_TEXT(model, "name"), "." INJECTOR_LABEL_VALUE ".");
    json_object_update_new(entry,
                           json_pack("{so s{so} s{so}}", "name", json_sprintf("%s%s", prefix, text_or(suffix, "")),
                                     "namespaceSelector", "matchExpressions", namespaces, "objectSelector",
                                     "matchExpressions", pods));
    return entry;
}

static json_t *entries_of(const char *tag, const json_t *model)
{
    AUTO_JSON json_t *has_tag = expression(REVISION_KEY, "In", tag);
    AUTO_JSON json_t *no_revision = expression(REVISION_KEY, "DoesNotExist", NULL);
    AUTO_JSON json_t *no_injection = expression(INJECTION_KEY, "DoesNotExist", NULL);
    AUTO_JSON json_t *consents = expression(SIDECAR_INJECT_KEY, "NotIn", "false");
    json_t *entries = json_pack(
        "[oo]",
        entry_like(model, "rev.namespace", json_pack("[OO]", has_tag, no_injection), json_pack("[O]", consents)),
        entry_like(model, "rev.object", json_pack("[OO]", no_revision, no_injection),
                   json_pack("[OO]", has_tag, consents)));
    if (!text_equal(tag, "default"))
        return entries;
    json_array_append_new(entries,
                          entry_like(model, "namespace", json_pack("[o]", expression(INJECTION_KEY, "In", "enabled")),
                                     json_pack("[O]", consents)));
    json_array_append_new(entries,
                          entry_like(model, "object", json_pack("[OO]", no_revision, no_injection),
                                     json_pack("[oO]", expression(SIDECAR_INJECT_KEY, "In", "true"), no_revision)));
    return entries;
}

static json_t *owned_by(const json_t *owner)
{
    return json_pack("[{ss ss ss ss}]", "apiVersion", JSON_TEXT(owner, "apiVersion"), "kind", JSON_TEXT(owner, "kind"),
                     "name", object_name(owner), "uid", object_uid(owner));
}

/* Creates the object, or replaces the one of its name. */
static struct error *put(struct cluster *cluster, const char *collection, json_t *object, json_t **ret)
{
    AUTO_FREE char *path = xasprintf("%s/%s", collection, object_name(object));
    AUTO_JSON json_t *current = NULL;
    TRY(cluster_get(cluster, path, &current));
    json_object_set(JSON_AT(object, "metadata"), "resourceVersion", JSON_AT(current, "metadata", "resourceVersion"));
    return cluster_request(cluster, current ? "PUT" : "POST", current ? path : collection, object, ret);
}

/* Lets the revision keep this one configuration's caBundle. Both objects go when the tag does. */
static struct error *grant(struct cluster *cluster, const struct tag *tag, const json_t *configuration)
{
    const char *name = object_name(configuration);
    AUTO_FREE char *account = name_for_revision(CONTROL_NAME, tag->revision);
    AUTO_JSON json_t *role =
        json_pack("{s{ss so} s[{s[s] s[s] s[s] s[s]}]}", "metadata", "name", name, "ownerReferences",
                  owned_by(configuration), "rules", "apiGroups", "admissionregistration.k8s.io", "resources",
                  "mutatingwebhookconfigurations", "resourceNames", name, "verbs", "update");
    AUTO_JSON json_t *binding =
        json_pack("{s{ss so} s{ss ss ss} s[{ss ss ss}]}", "metadata", "name", name, "ownerReferences",
                  owned_by(configuration), "roleRef", "apiGroup", RBAC_GROUP, "kind", "ClusterRole", "name", name,
                  "subjects", "kind", "ServiceAccount", "name", account, "namespace", tag->system_namespace);
    TRY(put(cluster, RBAC_PATH "clusterroles", role, NULL));
    return put(cluster, RBAC_PATH "clusterrolebindings", binding, NULL);
}

/* `all` has every injector of Lateen's. */
static struct error *check_is_free(const json_t *all, const struct tag *tag, const char *name, bool overwrites)
{
    AUTO_FREE char *namesake = name_for_revision(DEFAULT_INJECTOR, tag->name);
    if (find_named(all, namesake))
        return text_equal(tag->name, "default") ? error_new(EEXIST, CHART_DECIDES)
                                                : error_new(EEXIST, "%s is the name of a revision", tag->name);
    const json_t *current = find_named(all, name);
    if (current && !overwrites && !text_equal(object_label(current, REVISION_KEY), tag->revision))
        return error_new(EEXIST, "the tag %s names revision %s; move it with --overwrite", tag->name,
                         object_label(current, REVISION_KEY));
    return NULL;
}

/* A copy of any entry of Lateen's, pointed at the revision. Revisions share their CA, so its caBundle holds too. */
static struct error *make_model(struct cluster *cluster, const json_t *all, const struct tag *tag, json_t **ret)
{
    AUTO_FREE char *map_name = name_for_revision(MESH_CONFIG_NAME, tag->revision);
    AUTO_FREE char *service = name_for_revision(CONTROL_NAME, tag->revision);
    AUTO_FREE char *own = name_for_revision(DEFAULT_INJECTOR, tag->revision);
    AUTO_JSON json_t *map = NULL;
    TRY(cluster_get_object(cluster, (struct object_ref){KIND_CONFIG_MAP, tag->system_namespace, map_name}, &map));
    const json_t *source = find_named(all, own) ? find_named(all, own) : json_array_get(all, 0);
    const json_t *entry = json_array_get(JSON_AT(source, "webhooks"), 0);
    if (!JSON_AT(map, "data", INJECTOR_SETTINGS_KEY))
        return error_new(ENOENT, "%s has no revision %s that injects sidecars", tag->system_namespace, tag->revision);
    if (!entry)
        return error_new(ENOENT, "the cluster has no injector of Lateen's to copy; set sidecar.defaultInjector=true");
    *ret = json_deep_copy(entry);
    json_object_update_new(JSON_AT(*ret, "clientConfig", "service"),
                           json_pack("{ss ss}", "name", service, "namespace", tag->system_namespace));
    return NULL;
}

struct error *tag_set(struct cluster *cluster, const struct tag *tag, bool overwrites)
{
    AUTO_JSON json_t *all = NULL, *model = NULL, *owner = NULL, *stored = NULL;
    AUTO_FREE char *name = xasprintf(TAG_NAME_PREFIX "%s", tag->name);
    TRY(list_configurations(cluster, INJECTOR_LABEL, &all));
    TRY(check_is_free(all, tag, name, overwrites));
    TRY(make_model(cluster, all, tag, &model));
    /* A tag that outlived its control plane would refuse its pods for ever. */
    AUTO_FREE char *role_path =
        xasprintf(RBAC_PATH "clusterroles/%s", JSON_TEXT(model, "clientConfig", "service", "name"));
    TRY(cluster_request(cluster, "GET", role_path, NULL, &owner));
    AUTO_JSON json_t *configuration = object_new((struct object_ref){KIND_MUTATING_WEBHOOK_CONFIGURATION, NULL, name});
    json_object_update_new(JSON_AT(configuration, "metadata"),
                           json_pack("{s{ss ss ss ss} so}", "labels", INJECTOR_LABEL_KEY, INJECTOR_LABEL_VALUE,
                                     PART_OF_LABEL, "lateen", REVISION_KEY, tag->revision, TAG_KEY, tag->name,
                                     "ownerReferences", owned_by(owner)));
    json_object_set_new(configuration, "webhooks", entries_of(tag->name, model));
    TRY(put(cluster, CONFIGURATIONS_PATH, configuration, &stored));
    return error_wrap(grant(cluster, tag, stored), "the tag is set, but its caBundle will not follow a change of root");
}

struct error *tag_remove(struct cluster *cluster, const char *name)
{
    AUTO_JSON json_t *all = NULL;
    AUTO_FREE char *full_name = xasprintf(TAG_NAME_PREFIX "%s", name);
    TRY(tags_list(cluster, &all));
    if (find_named(all, full_name))
        return cluster_delete(cluster, (struct object_ref){KIND_MUTATING_WEBHOOK_CONFIGURATION, NULL, full_name});
    return text_equal(name, "default") && find_named(all, DEFAULT_INJECTOR)
               ? error_new(EBUSY, CHART_DECIDES)
               : error_new(ENOENT, "there is no tag %s", name);
}

struct users {
    const char *tag;
    json_t *names;
};

static struct error *note_user(void *context, enum kind kind UNUSED, json_t *namespace)
{
    struct users *users = context;
    const char *injection = object_label(namespace, INJECTION_KEY);
    if (*injection ? text_equal(injection, "enabled") && text_equal(users->tag, "default")
                   : text_equal(object_label(namespace, REVISION_KEY), users->tag))
        json_array_append_new(users->names, json_string(object_name(namespace)));
    return NULL;
}

struct error *tag_list_namespaces(struct cluster *cluster, const char *name, json_t **ret)
{
    AUTO_JSON json_t *names = json_array();
    TRY(cluster_list(cluster, &(struct store_query){.kind = KIND_NAMESPACE}, note_user, &(struct users){name, names}));
    *ret = TAKE_PTR(names);
    return NULL;
}

struct error *tags_check_unused(struct cluster *cluster, const char *revision)
{
    AUTO_JSON json_t *all = NULL;
    TRY(tags_list(cluster, &all));
    JSON_FOR_EACH (tag, all) {
        if (text_equal(object_label(tag, REVISION_KEY), revision) && !text_equal(object_name(tag), DEFAULT_INJECTOR))
            return error_new(EBUSY, "the tag %s names revision %s; first move it with 'lateen tag set', or remove it",
                             object_label(tag, TAG_KEY), revision);
    }
    return NULL;
}
