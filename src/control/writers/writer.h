/* What each writer works with. A writer exists only while this replica leads, and has its own watches. */
#pragma once

#include "control/settings.h"

#define WRITER_NAME "lateen-control" /* Of the field manager, and of the lease. */

struct write_counters {
    uint64_t writes, failures;
};

struct writer_inputs {
    struct event_base *loop;
    struct store *store;
    const struct control_settings *settings;
    const struct lease *lease; /* NULL without an election. */
    struct write_counters *counters;
    struct event_recorder *events;
    /* These two can be replaced, and a writer that depends on them is then told. */
    struct translator *translator;
    const char *roots_pem;
};

/* Tells the log, and those who read the object's Events, of something that has no effect. */
void writer_warn(const struct writer_inputs *inputs, struct object_ref about, const char *uid, const char *text);
