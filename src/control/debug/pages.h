/* The debug pages, whichever way they are asked for. */
#pragma once

#include "control/control.h"

/* Borrowed. */
struct debug_question {
    const char *page;
    const char *proxy; /* The parameter proxyID, or NULL. */
    bool pretty;
};

/* Returns an HTTP status. The body is JSON with 200, and otherwise a line of text. */
int debug_answer(const struct control *control, const struct debug_question *question, struct buffer *body);

const struct translator_settings *debug_mesh_in_effect(const struct control *control);
