/* Writes the workers' log lines from a thread of its own, so that a slow reader of the log cannot stall traffic. */
#pragma once

#include "base/error.h"
#include "base/slice.h"

struct log_writer;

struct error *log_writer_start(int fd, struct log_writer **ret) MUST_USE;
/* Writes what is left, unless the reader takes too long. Accepts NULL. */
void log_writer_stop(struct log_writer *writer);
/* From any thread. Returns false if the line was dropped, because too much is waiting. */
bool log_writer_add(struct log_writer *writer, struct slice line) MUST_USE;
