/* The proxy's volumes: its token, the roots, the revocation lists, and the user's own. */
#include "translate/inject/injection.h"

#include "kube/schema/formats.h"

#define TOKEN_VOLUME "istio-token"
#define ROOTS_VOLUME "istiod-ca-cert"
#define REVOCATIONS_VOLUME "istio-ca-crl"

enum { TOKEN_SECONDS = 12 * 60 * 60 };

static void add_own(struct injection *injection, json_t *mounts, const char *path, json_t *volume)
{
    json_array_append_new(
        mounts, json_pack("{sO ss sb}", "name", JSON_AT(volume, "name"), "mountPath", path, "readOnly", true));
    json_array_append_new(injection->volumes, volume);
}

/* The API server would refuse the pod, and such a path can only be meant from the volume's root. */
static void make_paths_relative(struct injection *injection, const json_t *volume)
{
    json_t *items = JSON_AT(volume, JSON_AT(volume, "secret") ? "secret" : "configMap", "items"), *item;
    size_t i;
    json_array_foreach (items, i, item) {
        const char *path = JSON_TEXT(item, "path");
        if (*path != '/')
            continue;
        injection_warn(injection, SIDECAR_KEY("userVolume") ": %s: the path %.100s is taken as relative to the volume",
                       JSON_TEXT(volume, "name"), path);
        json_object_set_new(item, "path", json_string(path + strspn(path, "/")));
    }
}

/* Adds to `list` the entries of the map in an annotation. Each must have the field `needed`, unless that is NULL. */
static struct error *add_users(struct injection *injection, const char *key, const char *needed, json_t *list)
{
    AUTO_JSON json_t *by_name = NULL;
    TRY(injection_map(injection, key, &by_name));
    const char *name;
    json_t *fields;
    json_object_foreach (by_name, name, fields) {
        if (format_dns_label(name) || words_include(TOKEN_VOLUME " " ROOTS_VOLUME " " REVOCATIONS_VOLUME, name))
            return annotation_is_not(key, name, "a name that a volume can have");
        if (!json_is_object(fields))
            return error_new(EINVAL, "%s: %s: must be a map", key, name);
        if (needed && !*JSON_TEXT(fields, needed))
            return error_new(EINVAL, "%s: %s: %s is required", key, name, needed);
        json_object_set_new(fields, "name", json_string(name));
        make_paths_relative(injection, fields);
        json_array_append(list, fields);
    }
    return NULL;
}

struct error *injection_make_volumes(struct injection *injection, json_t *mounts)
{
    injection->volumes = json_array();
    add_own(injection, mounts, "/var/run/secrets/tokens",
            json_pack("{ss s{s[{s{ss si ss}}]}}", "name", TOKEN_VOLUME, "projected", "sources", "serviceAccountToken",
                      "audience", "istio-ca", "expirationSeconds", TOKEN_SECONDS, "path", "istio-token"));
    add_own(injection, mounts, "/var/run/secrets/istio",
            json_pack("{ss s{ss}}", "name", ROOTS_VOLUME, "configMap", "name",
                      JSON_TEXT(injection->settings, "rootConfigMap")));
    const json_t *revocations = JSON_AT(injection->settings, "revocationList");
    if (revocations) /* Not optional: a namespace without its copy would revoke nothing, and say nothing. */
        add_own(injection, mounts, REVOCATIONS_DIRECTORY,
                json_pack("{ss s{ss s[{ss ss}]}}", "name", REVOCATIONS_VOLUME, "configMap", "name",
                          JSON_TEXT(revocations, "configMap"), "items", "key", JSON_TEXT(revocations, "key"), "path",
                          REVOCATIONS_FILE));
    TRY(add_users(injection, SIDECAR_KEY("userVolume"), NULL, injection->volumes));
    return add_users(injection, SIDECAR_KEY("userVolumeMount"), "mountPath", mounts);
}
