/* Objects that may need a write, by name. A few writes run at once, and one that fails is thought over again. An object
 * that keeps needing writes gets them ever more slowly, so that a fight with another writer stays quiet. */
#pragma once

#include "control/writers/writer.h"

struct write_queue;

/* Starts the write that `name` needs now, with `done` and `token` as its callback, or gives NULL if it needs none. */
typedef struct store_call *write_fn(void *context, const char *name, store_done_fn *done, void *token);

/* `action` is for the log, where the name follows it: "untaint node". It and `inputs` are borrowed. */
struct write_queue *write_queue_new(const struct writer_inputs *inputs, const char *action, write_fn *write,
                                    void *context) ALLOCATES;
void write_queue_free(struct write_queue *queue);
/* `write` follows from the loop. */
void write_queue_add(struct write_queue *queue, const char *name);
/* The same, for an object that its user has changed: earlier writes no longer slow it down. */
void write_queue_add_afresh(struct write_queue *queue, const char *name);
