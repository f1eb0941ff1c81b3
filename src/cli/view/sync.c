#include "cli/view/sync.h"

static const char *judge_lateen_entry(const json_t *entry)
{
    return json_is_true(JSON_AT(entry, "rejected")) ? "Rejected"
           : json_is_true(JSON_AT(entry, "synced")) ? "Synced"
                                                    : "Behind";
}

static const char *judge_istiod_entry(const json_t *entry)
{
    const char *verdict = "Synced", *type_url;
    json_t *state;
    json_object_foreach (JSON_AT(entry, "resources"), type_url, state) {
        if (*JSON_TEXT(state, "lastError"))
            return "Rejected";
        if (!text_equal(JSON_TEXT(state, "sent"), JSON_TEXT(state, "acked")))
            verdict = "Behind";
    }
    return verdict;
}

static void gather_from(const struct parts *parts, bool of_lateen, json_t *proxies, json_t *errors)
{
    AUTO_VECTOR struct part_list all = parts_select(parts, PART_CONTROL, NULL), some = {0};
    VECTOR_FOR_EACH (part, &all) {
        if ((*part)->is_lateen == of_lateen)
            VECTOR_PUSH(&some, *part);
    }
    AUTO_JSON json_t *answers = parts_gather(parts, &some, of_lateen ? "/debug/sync" : "/debug/syncz", errors);
    const char *control;
    json_t *answer;
    json_object_foreach (answers, control, answer) {
        const json_t *entries = of_lateen ? JSON_AT(answer, "proxies") : answer;
        JSON_FOR_EACH (entry, entries) {
            json_object_set_new(proxies, JSON_TEXT(entry, of_lateen ? "name" : "proxy"),
                                json_pack("{ss ss}", "control", control, "sync",
                                          of_lateen ? judge_lateen_entry(entry) : judge_istiod_entry(entry)));
        }
    }
}

json_t *sync_gather(const struct parts *parts, json_t *errors)
{
    json_t *proxies = json_object();
    AUTO_JSON json_t *own_errors = json_object();
    gather_from(parts, true, proxies, own_errors);
    gather_from(parts, false, proxies, own_errors);
    json_object_update(errors, own_errors);
    return must_allocate(json_pack("{so sb}", "proxies", proxies, "complete", json_object_size(own_errors) == 0));
}

static const json_t *find_entry(const json_t *gathered, const char *namespace, const char *name)
{
    AUTO_FREE char *id = xasprintf("%s.%s", name, namespace);
    return JSON_AT(gathered, "proxies", id);
}

json_t *sync_describe(const json_t *gathered, const struct part *proxy)
{
    const json_t *entry = find_entry(gathered, proxy->namespace, proxy->name);
    const char *otherwise = json_is_true(JSON_AT(gathered, "complete")) ? "Disconnected" : "Unknown";
    return must_allocate(json_pack("{ss ss ss sb sO? ss}", "name", proxy->name, "node", proxy->node, "version",
                                   proxy->version, "ready", !*proxy->trouble, "control", JSON_AT(entry, "control"),
                                   "sync", text_or(JSON_TEXT(entry, "sync"), otherwise)));
}

bool sync_has_sidecar_synced(const json_t *gathered, const json_t *pod)
{
    return text_equal(JSON_TEXT(find_entry(gathered, object_namespace(pod), object_name(pod)), "sync"), "Synced");
}
