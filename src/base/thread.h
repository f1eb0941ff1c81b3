/* Threads that leave signals to the main one. */
#pragma once

#include "base/error.h"

#include <pthread.h>

/* `name` is what ps and perf show, and has at most 15 bytes. */
struct error *thread_start(pthread_t *ret, const char *name, void *(*run)(void *argument), void *argument) MUST_USE;
