#include "control/webhook/verdict.h"

json_t *verdict_new(const json_t *review, json_t *response, const struct error *refusal)
{
    json_object_set(response, "uid", JSON_AT(review, "request", "uid"));
    json_object_set_new(response, "allowed", json_boolean(!refusal));
    if (refusal)
        json_object_set_new(response, "status",
                            json_pack("{si so}", "code", 400, "message", json_printable(refusal->text)));
    return must_allocate(json_pack("{ss ss so}", "apiVersion", JSON_TEXT(review, "apiVersion"), "kind",
                                   "AdmissionReview", "response", response));
}
