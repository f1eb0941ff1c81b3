/* A pod sent to the injector, which anyone who can reach its port may do. */
#include "fuzz.h"

#include "control/webhook/pod_review.h"
#include "translate/inject/settings.h"

void fuzz(struct slice input)
{
    AUTO_JSON json_t *review = NULL, *settings = NULL, *answer = NULL;
    CHECK(succeeds(injector_settings_parse("settings", SLICE_LITERAL("{image: a/b, capture: cni, multusNetwork: c/d}"),
                                           &settings)));
    struct inject_request request = {.settings = settings, .nodes_run_native = input.len % 2};
    enum review_outcome outcome;
    if (succeeds(json_parse(input, &review)) && succeeds(pod_review(&request, "", review, &answer, &outcome)))
        CHECK(json_is_true(JSON_AT(answer, "response", "allowed")) == (outcome != REVIEW_REFUSED));
}
