#include "control/writers/writer.h"

#include "base/log.h"
#include "kube/events.h"

void writer_warn(const struct writer_inputs *inputs, struct object_ref about, const char *uid, const char *text)
{
    log_warn("translate", "%s: %s", object_ref_to_text(about).text, text);
    event_recorder_post(inputs->events, &(struct event_report){about, uid, EVENT_WARNING, "NotActedOn", text});
}
