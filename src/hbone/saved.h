/* A live tunnel's state, as the messages of proto/handover.proto.
 *
 * A saved message borrows from what it describes and from the arena. Restoring checks all that it reads; after a
 * failure the session still needs h2_done. */
#pragma once

#include "base/message.h"
#include "hbone/h2/session.h"
#include "hbone/tls/records.h"
#include "proto/handover.pb-c.h"

/* The error for any saved state that fails its checks. */
struct error *saved_damaged(const char *what) MUST_USE;

Handover__Records *records_save(const struct records *records, struct arena *arena) ALLOCATES;
struct error *records_restore(struct records *records, bool is_client, const Handover__Records *saved) MUST_USE;

Handover__Session *h2_save(const struct h2_session *session, struct arena *arena) ALLOCATES;
struct error *h2_restore(struct h2_session *session, bool is_client, const Handover__Session *saved) MUST_USE;

Handover__Stream *h2_save_stream(const struct h2_stream *stream, struct arena *arena) ALLOCATES;
/* In any order. */
struct error *h2_restore_stream(struct h2_session *session, struct h2_stream *stream, const Handover__Stream *saved)
    MUST_USE;
