/* What a fuzz target defines, and what the targets share. README.md says how to run and add one. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/json.h"

/* Each target has its own. */
void fuzz(struct slice input);

/* libFuzzer's entry points, which replay.c calls too. */
int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

_Noreturn void fuzz_fail(const char *file, int line, const char *what);
#define CHECK(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))

/* Frees `error`, and says whether there was none. */
bool succeeds(struct error *error);
#define CHECK_OK(call) fuzz_check_ok(__FILE__, __LINE__, call)
void fuzz_check_ok(const char *file, int line, struct error *error);

/* A state machine's input is a script. Each step is a byte, a length of two bytes, and at most that much data. */
struct step {
    uint8_t action;
    struct slice data; /* In an allocation of exactly its size, so that ASan sees a read beyond it. */
};
bool take_step(struct slice *script, struct step *step); /* `step` starts zeroed. */
void step_done(struct step *step);
#define AUTO_STEP __attribute__((cleanup(step_done)))

struct event_base;
/* Runs what is due, without waiting. */
void run_loop(struct event_base *loop);
/* The same, after making the next timer due. The clock does not move. */
void skip_to_next_timer(struct event_base *loop);

/* For a target that uses sockets or files: from the start, it has a network with no route and an empty directory. */
extern const bool fuzz_needs_isolation;
const char *fuzz_path(const char *name); /* In that directory. Valid until the next call. */
