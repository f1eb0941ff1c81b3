#include "control/webhook/pod_review.h"

#include "base/base64.h"
#include "base/text.h"
#include "control/webhook/verdict.h"
#include "kube/patch.h"

#include <ctype.h>

static json_t *with_slashes(struct slice value)
{
    AUTO_BUFFER struct buffer text = {0};
    for (uint8_t byte = '/'; slice_take_prefix(&value, "--slash--") || slice_take_u8(&value, &byte); byte = '/')
        buffer_add_byte(&text, byte);
    return json_printable(buffer_text(&text));
}

/* "/cluster/east/net/one": the way a webhook in another cluster says where its pods are. */
static struct error *read_path(const char *path, json_t *variables)
{
    struct slice rest = slice_of_text(path), key, value;
    slice_take_prefix(&rest, "/");
    while (slice_take_field(&rest, '/', &key)) {
        if (key.len == 0 || !slice_take_field(&rest, '/', &value))
            return error_new(EINVAL, "the webhook's path must be /inject/KEY/VALUE/...");
        AUTO_FREE char *name = slice_dup(key);
        for (char *at = name; *at; at++)
            *at = (char)toupper((uint8_t)*at);
        const char *known = slice_is(key, "cluster") ? "ISTIO_META_CLUSTER_ID"
                            : slice_is(key, "net")   ? "ISTIO_META_NETWORK"
                                                     : name;
        json_object_set_new(variables, known, with_slashes(value));
    }
    return NULL;
}

static void add_patch(json_t *response, const json_t *before, const json_t *after)
{
    AUTO_JSON json_t *patch = patch_between(before, after);
    AUTO_BUFFER struct buffer text = {0}, encoded = {0};
    json_add_to_buffer(&text, patch, JSON_COMPACT);
    base64_encode(&encoded, buffer_slice(&text));
    json_object_set_new(response, "patchType", json_string("JSONPatch"));
    json_object_set_new(response, "patch", json_string(buffer_text(&encoded)));
}

static struct error *respond(struct inject_request wanted, const char *path, const json_t *request, json_t *response)
{
    AUTO_JSON json_t *variables = json_object();
    TRY(read_path(path, variables));
    wanted.pod = JSON_AT(request, "object");
    wanted.namespace = JSON_TEXT(request, "namespace");
    wanted.variables = variables;
    wanted.network = text_or(JSON_TEXT(variables, "ISTIO_META_NETWORK"), wanted.network);
    AUTO_INJECT_RESULT struct inject_result result = {0};
    TRY(inject_pod(&wanted, &result));
    json_object_set(response, "warnings", result.warnings);
    if (result.pod)
        add_patch(response, wanted.pod, result.pod);
    return NULL;
}

struct error *pod_review(const struct inject_request *surroundings, const char *path, const json_t *review,
                         json_t **ret_answer, enum review_outcome *ret_outcome)
{
    const json_t *request = JSON_AT(review, "request");
    const char *version = JSON_TEXT(review, "apiVersion");
    bool is_known = text_equal(version, "admission.k8s.io/v1") || text_equal(version, "admission.k8s.io/v1beta1");
    if (!is_known || text_is_empty(JSON_TEXT(request, "uid")))
        return error_new(EINVAL, "not a request in an AdmissionReview of admission.k8s.io/v1 or v1beta1");
    json_t *response = must_allocate(json_object());
    AUTO_ERROR struct error *refusal = respond(*surroundings, path, request, response);
    *ret_outcome = refusal ? REVIEW_REFUSED : JSON_AT(response, "patch") ? REVIEW_INJECTED : REVIEW_SKIPPED;
    *ret_answer = verdict_new(review, response, refusal);
    return NULL;
}
