#include "translate/status.h"

#include "base/clock.h"
#include "kube/schema/formats.h"
#include "kube/selector.h"
#include "translate/service/allocation.h"

enum { MAX_MESSAGE_LEN = 2048 };

struct object_status {
    struct derivation derivation;
    char *key;
    struct object_ref ref;
    struct arena arena; /* Holds what changes with each version. */
    const char *uid, *version;
    const char *refusal; /* Why this version was not taken, or NULL. */
    json_int_t generation;
    json_t *conditions; /* As they are stored, or NULL. */
    char *remark;       /* The last that was given, or NULL. */
    bool was_edited;
};

void conditions_add(json_t *conditions, const char *type, bool holds, const char *reason, const char *message)
{
    struct slice rest = slice_of_text(message);
    AUTO_BUFFER struct buffer text = {0};
    text_add_printable(&text, slice_take_at_most(&rest, MAX_MESSAGE_LEN));
    buffer_add_text(&text, rest.len > 0 ? "..." : "");
    json_array_append_new(conditions, json_pack("{ss ss ss ss}", "type", type, "status", holds ? "True" : "False",
                                                "reason", reason, "message", buffer_text(&text)));
}

static void add_notice(void *text, const struct notice *notice)
{
    if (notice->cause != NOTICE_WAYPOINT)
        buffer_printf(text, "%s%s: %s", ((struct buffer *)text)->len > 0 ? "; " : "", notice->field, notice->text);
}

char *conditions_describe_notices(const struct translator *translator, const struct record *record)
{
    AUTO_BUFFER struct buffer text = {0};
    cluster_reader(record->kind)->notices(translator, record, add_notice, &text);
    return buffer_take_text(&text);
}

void conditions_add_warning(const struct translator *translator, const void *record, json_t *conditions)
{
    AUTO_FREE char *text = conditions_describe_notices(translator, record);
    if (*text)
        conditions_add(conditions, CONDITION_WARNING, true, "NotActedOn", text);
}

static struct object_status *status_find(const struct translator *translator, struct object_ref ref)
{
    AUTO_FREE char *key = object_ref_key(ref);
    return map_get_text(&translator->statuses, key);
}

static void clear_version(struct translator *translator, struct object_status *status)
{
    translator->invalid_count -= status->refusal != NULL;
    arena_done(&status->arena);
    json_decref(status->conditions);
}

/* Takes over `remark`, which may be NULL. */
static void set_remark(struct translator *translator, struct object_status *status, char *remark)
{
    translator->remarked_count -= status->remark != NULL;
    translator->remarked_count += remark != NULL;
    free(status->remark);
    status->remark = remark;
}

static void status_free(struct translator *translator, struct object_status *status)
{
    set_remark(translator, status, NULL);
    ledger_forget(translator->ledger, &status->derivation);
    clear_version(translator, status);
    free(status->key);
    free(status);
}

void status_forget(struct translator *translator, struct object_ref ref)
{
    struct object_status *status = status_find(translator, ref);
    if (status)
        status_free(translator, map_remove_text(&translator->statuses, status->key));
}

void statuses_done(struct translator *translator)
{
    MAP_FOR_EACH (struct object_status, status, &translator->statuses)
        status_free(translator, status);
    map_done(&translator->statuses);
}

/* The text of a refusal starts with the object's name, which its own status need not repeat. */
static const char *without_name(const char *text)
{
    const char *separator = strstr(text, ": ");
    return separator ? separator + 2 : text;
}

void status_observe(struct translator *translator, enum kind kind, const json_t *object, const struct error *error)
{
    struct object_ref ref = object_ref_of(kind, object);
    bool is_of_istio = strstr(kind_info(kind)->api_version, ".istio.io/") != NULL;
    if (is_of_istio && cluster_is_foreign(translator, object)) {
        status_forget(translator, ref);
        return;
    }
    struct object_status *status = status_find(translator, ref);
    if (!status) {
        status = NEW(struct object_status);
        derivation_init(&status->derivation, &translator->stale_statuses);
        status->key = object_ref_key(ref);
        map_put_text(&translator->statuses, status->key, status);
    }
    json_int_t generation = json_integer_value(JSON_AT(object, "metadata", "generation"));
    status->was_edited |= !text_equal(status->uid, object_uid(object)) || status->generation != generation;
    clear_version(translator, status);
    struct arena *arena = &status->arena;
    status->ref = (struct object_ref){kind, keep_text(arena, ref.namespace), keep_text(arena, ref.name)};
    status->uid = keep_text(arena, object_uid(object));
    status->version = keep_text(arena, JSON_TEXT(object, "metadata", "resourceVersion"));
    status->generation = generation;
    status->conditions =
        cluster_reader(kind)->conditions ? json_deep_copy(JSON_AT(object, "status", "conditions")) : NULL;
    status->refusal = error ? keep_text(arena, without_name(error->text)) : NULL;
    translator->invalid_count += error != NULL;
    derivation_touch(&status->derivation);
}

size_t translator_invalid_count(const struct translator *translator)
{
    return translator->invalid_count;
}

size_t translator_remarked_count(const struct translator *translator)
{
    return translator->remarked_count;
}

struct remark {
    enum kind kind;
    struct buffer *text;
};

/* Pods and namespaces have no condition for their waypoints. Each speaks of its own label only. */
static void add_remark(void *context, const struct notice *notice)
{
    const struct remark *remark = context;
    struct notice told = *notice;
    if (told.object.kind == remark->kind && (remark->kind == KIND_POD || remark->kind == KIND_NAMESPACE))
        told.cause = NOTICE_IGNORED;
    add_notice(remark->text, &told);
}

/* The caller frees it. */
static char *new_remark(struct translator *translator, struct object_status *status)
{
    const struct reader_of_kind *reader = cluster_reader(status->ref.kind);
    const void *record = cluster_find(translator, status->ref);
    AUTO_BUFFER struct buffer text = {0};
    if (record && reader->may_have_remark)
        reader->notices(translator, record, add_remark, &(struct remark){status->ref.kind, &text});
    if (text_equal(buffer_text(&text), text_or(status->remark, "")))
        return NULL;
    set_remark(translator, status, text.len > 0 ? buffer_take_text(&text) : NULL);
    return status->remark ? xstrdup(status->remark) : NULL;
}

static json_t *wanted_conditions(const struct translator *translator, const struct object_status *status)
{
    json_t *conditions = json_array();
    const void *record = cluster_find(translator, status->ref);
    bool is_policy = status->ref.kind == KIND_AUTHORIZATION_POLICY;
    if (status->refusal)
        conditions_add(conditions, is_policy ? CONDITION_PROXY_ACCEPTED : CONDITION_WARNING, !is_policy, "Invalid",
                       status->refusal);
    else if (record)
        cluster_reader(status->ref.kind)->conditions(translator, record, conditions);
    JSON_FOR_EACH (condition, conditions) {
        if (is_policy && status->generation > 0)
            json_object_set_new(condition, "observedGeneration", json_integer(status->generation));
    }
    return conditions;
}

static bool is_owned(const json_t *condition)
{
    return words_include(CONDITION_PROXY_ACCEPTED " " CONDITION_WAYPOINT_ACCEPTED " " CONDITION_WAYPOINT_BOUND
                                                  " " CONDITION_WAYPOINT_MISSING " " CONDITION_VISIBILITY
                                                  " " CONDITION_WARNING,
                         JSON_TEXT(condition, "type"));
}

static bool is_bad_news(const json_t *condition)
{
    return !words_include("Accepted WaypointAccepted Public Namespace", JSON_TEXT(condition, "reason"));
}

/* The whole list, with the conditions of others left as they are. NULL if that is what is stored. */
static json_t *merge_conditions(const json_t *stored, json_t *wanted, int64_t now_ms, struct text_list *warnings)
{
    AUTO_JSON json_t *merged = json_array();
    bool differs = false;
    JSON_FOR_EACH (condition, stored) {
        if (!is_owned(condition))
            json_array_append(merged, condition);
    }
    JSON_FOR_EACH (condition, wanted) {
        const json_t *before = json_find_by(stored, "type", JSON_TEXT(condition, "type"));
        bool is_news = !labels_include(before, condition);
        differs |= is_news;
        if (is_news && is_bad_news(condition))
            text_list_add(warnings, slice_of_text(JSON_TEXT(condition, "message")));
        const char *since = json_equal(JSON_AT(before, "status"), JSON_AT(condition, "status"))
                                ? JSON_TEXT(before, "lastTransitionTime")
                                : "";
        json_object_set_new(condition, "lastTransitionTime", json_string(text_or(since, time_to_text(now_ms).text)));
        json_array_append(merged, condition);
    }
    return differs || json_array_size(merged) != json_array_size(stored) ? TAKE_PTR(merged) : NULL;
}

struct status_patch translator_plan_status(struct translator *translator, struct object_ref ref, int64_t now_ms)
{
    struct status_patch patch = {0};
    struct object_status *status = status_find(translator, ref);
    if (!status)
        return patch;
    ledger_begin(translator->ledger, &status->derivation);
    cluster_consult(translator, (struct object_ref){KIND_NAMESPACE, NULL, ref.namespace});
    patch.remark = new_remark(translator, status);
    patch.uid = status->uid;
    bool has_conditions = cluster_reader(ref.kind)->conditions && !translator->settings.omit_conditions;
    AUTO_JSON json_t *wanted = has_conditions ? wanted_conditions(translator, status) : NULL;
    json_t *conditions = wanted ? merge_conditions(status->conditions, wanted, now_ms, &patch.warnings) : NULL;
    /* After a refusal, the record is of an earlier version, and would never learn of what was written. */
    json_t *addresses = ref.kind == KIND_SERVICE_ENTRY && !status->refusal
                            ? allocation_plan(translator, cluster_find(translator, ref), &patch.warnings)
                            : NULL;
    ledger_end(translator->ledger);
    if (conditions || addresses)
        patch.merge = json_pack("{s{ss*} s{so* so*}}", "metadata", "resourceVersion", text_or(status->version, NULL),
                                "status", "conditions", conditions, "addresses", addresses);
    return patch;
}

void status_patch_done(struct status_patch *patch)
{
    json_decref(patch->merge);
    text_list_done(&patch->warnings);
    free(patch->remark);
}

bool translator_take_stale_status(struct translator *translator, struct stale_status *ret)
{
    struct list *link = list_pop(&translator->stale_statuses);
    if (!link)
        return false;
    struct object_status *status = CONTAINER_OF(link, struct object_status, derivation.link);
    *ret = (struct stale_status){status->ref, status->was_edited};
    status->was_edited = false;
    return true;
}

void translator_touch_statuses(struct translator *translator)
{
    MAP_FOR_EACH (struct object_status, status, &translator->statuses)
        derivation_touch(&status->derivation);
}
