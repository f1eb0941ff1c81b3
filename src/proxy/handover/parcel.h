/* The messages of a hand-over, on a non-blocking packet socket. One may take many packets and bring many descriptors.
 * Sending and receiving wait, up to a deadline. */
#pragma once

#include "proxy/path/transfer/transfer.h"

/* The format versions that this release can read and write. */
enum { HANDOVER_OLDEST_VERSION = 1, HANDOVER_NEWEST_VERSION = 1 };

/* For one message. Traffic stands still for at most twice this if the other proxy does. */
enum { PARCEL_TIMEOUT_MS = 3000 };

/* Of an offer, a state or the counters. Any other message is one packet. */
enum { PARCEL_MAX_LEN = 1024 * MIB };

/* In the order in which they are sent. */
enum parcel_kind {
    PARCEL_HELLO = 'H',
    PARCEL_WELCOME = 'W',
    PARCEL_OFFER = 'O',
    PARCEL_READY = 'R',
    PARCEL_STATE = 'S',
    PARCEL_TAKEN = 'T',
    PARCEL_SERVING = 'V',
    PARCEL_COUNTERS = 'C',
};

struct parcel {
    ProtobufCMessage *message;
    struct descriptors descriptors;
    struct arena arena;
};

/* `message` and `descriptors` may be NULL. One with neither is a single packet: it is sent whole or not at all. */
struct error *parcel_send(int fd, enum parcel_kind kind, const ProtobufCMessage *message,
                          const struct descriptors *descriptors) MUST_USE;
/* `type` is NULL if the kind has no content. `ret` starts zeroed, and needs parcel_done even after a failure. The end
 * of the connection is EPIPE. */
struct error *parcel_receive(int fd, enum parcel_kind kind, const ProtobufCMessageDescriptor *type, struct parcel *ret)
    MUST_USE;
/* Returns when there is something to receive, or the time is up. */
void parcel_await(int fd, int limit_ms);
/* Receives no more. True only if it is certain that no message of that kind was left unread; none can be sent later. */
bool parcel_rule_out(int fd, enum parcel_kind kind) MUST_USE;
/* Wipes the message, and closes the descriptors that were not taken. */
void parcel_done(struct parcel *parcel);
#define AUTO_PARCEL __attribute__((cleanup(parcel_done)))

/* What this release says of itself. */
Handover__Hello parcel_hello(void);
/* Keys pass over it, so the other end must be this user's. */
struct error *parcel_check_peer(int fd) MUST_USE;
