#include "control/webhook/object_review.h"

#include "control/webhook/verdict.h"
#include "kube/validate.h"
#include "translate/explain.h"

#define REVIEW_VERSION "admission.k8s.io/v1"

/* The API server passes on 4,096 characters of warnings before it starts to cut them. */
enum { MAX_WARNINGS = 16 };

static void on_notice(void *warnings, const struct notice *notice)
{
    if (notice->cause == NOTICE_WAYPOINT || notice->cause == NOTICE_DISPLACED) /* The object is judged alone. */
        return;
    if (json_array_size(warnings) < MAX_WARNINGS)
        json_array_append_new(warnings, json_sprintf("%s: %s", notice->field, notice->text));
    else if (json_array_size(warnings) == MAX_WARNINGS)
        json_array_append_new(warnings, json_string("further warnings are left out"));
}

static void ignore_change(void *context UNUSED, enum translated_type type UNUSED, const char *name UNUSED,
                          struct slice encoding UNUSED)
{
}

static void ignore_removal(void *context UNUSED, enum translated_type type UNUSED, const char *name UNUSED)
{
}

static struct error *judge(const struct translator_settings *mesh, enum kind kind, const json_t *object,
                           json_t *warnings)
{
    struct object_ref ref = object_ref_of(kind, object);
    AUTO_FAULT struct fault fault = {0};
    if (!spec_is_valid(kind, JSON_AT(object, "spec"), &fault))
        return fault_to_error(&fault, ref);
    AUTO_TRANSLATOR struct translator *translator = translator_new(mesh);
    TRY(translator_put(translator, kind, object));
    translator_flush(translator, &(struct translator_output){ignore_change, ignore_removal, NULL});
    translator_object_notices(translator, ref, on_notice, warnings);
    return NULL;
}

static bool find_kind(const json_t *named, enum kind *ret)
{
    AUTO_FREE char *group = xasprintf("%s/", JSON_TEXT(named, "group"));
    return kind_parse(JSON_TEXT(named, "kind"), ret) && translator_reads(*ret) &&
           slice_starts_with(slice_of_text(kind_info(*ret)->api_version), group);
}

static struct error *judge_request(const struct translator_settings *mesh, const json_t *request, json_t *warnings)
{
    const json_t *object = JSON_AT(request, "object"), *old = JSON_AT(request, "oldObject");
    if (!json_is_object(object)) /* A deletion. */
        return NULL;
    enum kind kind;
    if (!find_kind(JSON_AT(request, "kind"), &kind)) {
        json_array_append_new(warnings,
                              json_sprintf("Lateen does not act on kind %s", JSON_TEXT(request, "kind", "kind")));
        return NULL;
    }
    struct error *refusal = judge(mesh, kind, object, warnings);
    /* An object that is already stored must be able to lose its finalizers. */
    if (!refusal || !json_equal(JSON_AT(old, "spec"), JSON_AT(object, "spec")))
        return refusal;
    json_array_append_new(warnings, json_sprintf("this object is invalid: %s", refusal->text));
    error_free(refusal);
    return NULL;
}

struct error *object_review(const struct translator_settings *mesh, const json_t *review, json_t **ret_answer)
{
    const json_t *request = JSON_AT(review, "request");
    if (!text_equal(JSON_TEXT(review, "apiVersion"), REVIEW_VERSION) || text_is_empty(JSON_TEXT(request, "uid")))
        return error_new(EINVAL, "not a request in an AdmissionReview of " REVIEW_VERSION);
    json_t *warnings = must_allocate(json_array());
    AUTO_ERROR struct error *refusal = judge_request(mesh, request, warnings);
    *ret_answer = verdict_new(review, must_allocate(json_pack("{so}", "warnings", warnings)), refusal);
    return NULL;
}
