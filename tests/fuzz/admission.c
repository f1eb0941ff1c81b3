/* A request to the webhook, which anyone who can reach its port may send. */
#include "fuzz.h"

#include "control/webhook/object_review.h"

void fuzz(struct slice input)
{
    AUTO_JSON json_t *review = NULL;
    AUTO_JSON json_t *answer = NULL;
    if (succeeds(json_parse(input, &review)) &&
        succeeds(object_review(&(struct translator_settings){0}, review, &answer)))
        CHECK(json_is_boolean(JSON_AT(answer, "response", "allowed")));
}
