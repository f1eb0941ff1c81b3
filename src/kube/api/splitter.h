/* Cuts the API server's JSON into objects as it streams in, so that a list is never held whole. Pure.
 *
 * Whoever can write one object must not be able to stop a watch, so what the server may send and jansson would refuse
 * is mended: NUL becomes U+FFFD, and what is nested too deep is emptied. managedFields, often half of an object, is
 * dropped before it costs a parse. */
#pragma once

#include "base/json.h"

enum {
    SPLITTER_MAX_OBJECT_BYTES = 16 * MIB, /* etcd takes 1.5 MiB, which JSON's escapes can make six times as long. */
    SPLITTER_MAX_DEPTH = 200,
};

enum body_shape {
    BODY_OBJECT,
    BODY_LIST,   /* Gives each item, and then the list without them. */
    BODY_EVENTS, /* Gives each {"type", "object"}. */
};

/* Set the shape, and zero the rest. */
struct splitter {
    enum body_shape shape;
    struct buffer outer, item;
    size_t depth;
    size_t skipped_depth; /* Of the value that is being left out, or zero. */
    bool in_string, after_backslash, in_items, in_metadata;
};

struct piece {
    json_t *value; /* NULL if the input ran out first. The caller owns it. */
    bool is_item;
};

/* Consumes `in` up to the end of the next piece. After an error the splitter is fit only for splitter_done. */
struct error *splitter_take(struct splitter *splitter, struct slice *in, struct piece *ret) MUST_USE;
/* Whether the body may end here. */
bool splitter_is_between_values(const struct splitter *splitter);
void splitter_done(struct splitter *splitter);
