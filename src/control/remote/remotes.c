#include "control/remote/remotes.h"

#include "base/log.h"
#include "base/map.h"
#include "kube/conventions/east_west.h"
#include "net/loop.h"
#include "translate/multi/imports.h"

/* Each costs a connection, six watches and a copy of its pods. */
enum { MAX_REMOTE_CLUSTERS = 128 };

struct remotes {
    struct remote_inputs inputs;
    struct store_watch *watch;
    json_t *secrets;     /* By name. */
    json_t *ignored;     /* By "<secret>/<key>": {"secret", "id", "why"}. */
    struct map clusters; /* By ID. */
    struct timer *reconcile, *patience;
    bool has_listed, is_reconciled, is_out_of_patience;
};

static const char *id_of(const struct remote *remote)
{
    return remote_report(remote).id;
}

/* Oldest first, so that replicas agree on which of two Secrets has a cluster. */
static int compare_secrets(const void *left, const void *right)
{
    const json_t *a = *(const json_t *const *)left, *b = *(const json_t *const *)right;
    int order = strcmp(JSON_TEXT(a, "metadata", "creationTimestamp"), JSON_TEXT(b, "metadata", "creationTimestamp"));
    return order != 0 ? order : strcmp(object_name(a), object_name(b));
}

/* Fills `holders`, by ID, with the name of the Secret that each cluster was read from, if that still has it. */
static void keep_holders(const struct remotes *remotes, json_t *holders)
{
    MAP_FOR_EACH (struct remote, remote, &remotes->clusters) {
        struct remote_report report = remote_report(remote);
        if (JSON_AT(remotes->secrets, report.secret_name, "data", report.id))
            json_object_set_new(holders, report.id, json_string(report.secret_name));
    }
}

/* NULL if the key counts. The caller frees it. */
static char *reason_to_ignore(const struct remotes *remotes, const json_t *holders, const char *secret, const char *id)
{
    const json_t *holder = JSON_AT(holders, id);
    if (text_equal(id, remotes->inputs.settings->mesh.cluster_id))
        return xstrdup("that is the name of this cluster");
    if (!*id || strchr(id, '/'))
        return xstrdup("that is not a name for a cluster");
    if (holder)
        return text_equal(json_text(holder), secret) ? NULL
                                                     : xasprintf("Secret %s has that cluster", json_text(holder));
    if (json_object_size(holders) >= MAX_REMOTE_CLUSTERS)
        return xasprintf("there are already %d remote clusters", MAX_REMOTE_CLUSTERS);
    return NULL;
}

static void ignore(struct remotes *remotes, const json_t *earlier, const char *secret, const char *id, const char *why)
{
    AUTO_FREE char *key = xasprintf("%s/%s", secret, id);
    AUTO_FREE char *text = xasprintf("Secret %s/%s, key %s: is ignored, because %s",
                                     remotes->inputs.settings->mesh.system_namespace, secret, id, why);
    if (!JSON_AT(earlier, key))
        log_warn("remote", "%s", text);
    json_object_set_new(remotes->ignored, key,
                        json_pack("{ss ss so}", "secret", secret, "id", id, "why", json_printable(text)));
}

static void use_secret(struct remotes *remotes, const json_t *secret, json_t *holders, const json_t *ignored_earlier)
{
    const char *name = object_name(secret), *id;
    json_t *data = JSON_AT(secret, "data"), *kubeconfig;
    json_object_foreach (data, id, kubeconfig) {
        AUTO_FREE char *why = reason_to_ignore(remotes, holders, name, id);
        if (why) {
            ignore(remotes, ignored_earlier, name, id, why);
            continue;
        }
        json_object_set_new(holders, id, json_string(name));
        struct remote *remote = map_get_text(&remotes->clusters, id);
        if (!remote) {
            remote = remote_new(&remotes->inputs, id);
            map_put_text(&remotes->clusters, id_of(remote), remote);
        }
        remote_set_credentials(remote, name, json_text(kubeconfig));
    }
}

static void remove_unheld(struct remotes *remotes, const json_t *holders)
{
    AUTO_VECTOR VECTOR(struct remote *) gone = {0};
    MAP_FOR_EACH (struct remote, remote, &remotes->clusters) {
        if (!JSON_AT(holders, id_of(remote)))
            VECTOR_PUSH(&gone, remote);
    }
    VECTOR_FOR_EACH (remote, &gone) {
        log_info("remote", "cluster %s is removed", id_of(*remote));
        if (remotes->inputs.local)
            imports_remove_cluster(remotes->inputs.local, id_of(*remote));
        remote_free(map_remove_text(&remotes->clusters, id_of(*remote)));
    }
}

static void on_reconcile(void *context)
{
    struct remotes *remotes = context;
    AUTO_VECTOR VECTOR(const json_t *) secrets = {0};
    const char *name;
    json_t *secret;
    json_object_foreach (remotes->secrets, name, secret)
        VECTOR_PUSH(&secrets, secret);
    VECTOR_SORT(&secrets, compare_secrets);
    AUTO_JSON json_t *holders = must_allocate(json_object()), *ignored_earlier = remotes->ignored;
    remotes->ignored = must_allocate(json_object());
    keep_holders(remotes, holders);
    VECTOR_FOR_EACH (each, &secrets)
        use_secret(remotes, *each, holders, ignored_earlier);
    remove_unheld(remotes, holders);
    remotes->is_reconciled = true;
    remotes->inputs.on_changed(remotes->inputs.context);
}

static void on_secret_changed(void *context, enum kind kind UNUSED, const json_t *secret)
{
    struct remotes *remotes = context;
    json_object_set_new(remotes->secrets, object_name(secret), json_deep_copy(secret));
    if (remotes->has_listed)
        timer_start(remotes->reconcile, 0);
}

static void on_secret_deleted(void *context, struct object_ref ref, const char *uid UNUSED)
{
    struct remotes *remotes = context;
    json_object_del(remotes->secrets, ref.name);
    if (remotes->has_listed)
        timer_start(remotes->reconcile, 0);
}

static void on_secrets_listed(void *context, enum kind kind UNUSED)
{
    struct remotes *remotes = context;
    remotes->has_listed = true;
    timer_start(remotes->reconcile, 0);
}

bool remotes_are_awaited(const struct remotes *remotes)
{
    if (remotes->is_out_of_patience)
        return false;
    MAP_FOR_EACH (struct remote, remote, &remotes->clusters) {
        struct remote_report report = remote_report(remote);
        if (!report.has_been_read && report.state != REMOTE_REFUSED)
            return true;
    }
    return !remotes->is_reconciled;
}

static void on_out_of_patience(void *context)
{
    struct remotes *remotes = context;
    if (!remotes->inputs.local && remotes_are_awaited(remotes))
        log_warn("remote", "no longer waiting for remote clusters; their endpoints follow once they are read");
    remotes->is_out_of_patience = true;
    remotes->inputs.on_changed(remotes->inputs.context);
}

static void tell_remotes(const struct remotes *remotes)
{
    MAP_FOR_EACH (struct remote, remote, &remotes->clusters)
        remote_inputs_changed(remote);
}

void remotes_set_config(struct remotes *remotes, struct mesh_config *config)
{
    if (!remotes->inputs.config) /* No remote can be read before. */
        timer_start(remotes->patience, remotes->inputs.settings->remote_timeout_ms);
    remotes->inputs.config = config;
    tell_remotes(remotes);
}

void remotes_set_local(struct remotes *remotes, struct translator *local)
{
    if (remotes->inputs.local)
        imports_copy(local, remotes->inputs.local);
    remotes->inputs.local = local;
    tell_remotes(remotes);
}

static int compare_reports(const void *left, const void *right)
{
    const struct remote_report *a = left, *b = right;
    int order = strcmp(a->id, b->id);
    return order != 0 ? order : strcmp(a->secret_name, b->secret_name);
}

void remotes_report(const struct remotes *remotes, struct remote_reports *out)
{
    if (!remotes)
        return;
    MAP_FOR_EACH (struct remote, remote, &remotes->clusters)
        VECTOR_PUSH(out, remote_report(remote));
    const char *key;
    json_t *entry;
    json_object_foreach (remotes->ignored, key, entry) {
        const struct remote_report report = {
            .id = JSON_TEXT(entry, "id"),
            .secret_name = JSON_TEXT(entry, "secret"),
            .server = "",
            .error = JSON_TEXT(entry, "why"),
            .state = REMOTE_IGNORED,
        };
        VECTOR_PUSH(out, report);
    }
    VECTOR_SORT(out, compare_reports);
}

struct remotes *remotes_new(struct store *store, const struct remote_inputs *inputs)
{
    struct remotes *remotes = NEW(struct remotes);
    const struct store_query query = {KIND_SECRET, inputs->settings->mesh.system_namespace,
                                      .labels = REMOTE_SECRET_LABEL "=true", .background = true};
    const struct store_watcher watcher = {on_secret_changed, on_secret_deleted, on_secrets_listed, .context = remotes};
    *remotes = (struct remotes){
        .inputs = *inputs,
        .watch = store_watch(store, &query, &watcher),
        .secrets = must_allocate(json_object()),
        .ignored = must_allocate(json_object()),
        .reconcile = timer_new(inputs->loop, on_reconcile, remotes),
        .patience = timer_new(inputs->loop, on_out_of_patience, remotes),
    };
    return remotes;
}

void remotes_free(struct remotes *remotes)
{
    if (!remotes)
        return;
    store_watch_cancel(remotes->watch);
    MAP_FOR_EACH (struct remote, remote, &remotes->clusters)
        remote_free(remote);
    map_done(&remotes->clusters);
    json_decref(remotes->secrets);
    json_decref(remotes->ignored);
    timer_free(remotes->reconcile);
    timer_free(remotes->patience);
    free(remotes);
}
