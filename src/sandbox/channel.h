/* How commands talk to the supervisor: one JSON request and one JSON reply on a connection. The JSON travels in a
 * memory file, so that a message of any size arrives whole and neither side waits for the other.
 *
 *   {"command": "status"}                                   what 'sandbox status -o json' prints
 *   {"command": "enter", "node" | "namespace", "name"}      {"directory"}, and the descriptors of enum entry_fd
 *   {"command": "parts"}                                    {"parts": [{"role", "name", "node", "ready"}]}
 *   {"command": "socket", "name"}                           {}, and a TCP socket in that part's network
 *   {"command": "apply" | "delete", "manifests": [...]}     {"missing": [...]}, once the mesh has settled
 *   {"command": "restart", "role", "node", "binary"}        {}, once the old processes are gone
 *
 * A failure adds "error": {"code", "text"}, and "fault": {"manifest", "field"} if one object is to blame. */
#pragma once

#include "base/json.h"

enum entry_fd { ENTRY_USER_NS, ENTRY_PID_NS, ENTRY_NET_NS, ENTRY_UTS_NS, ENTRY_FD_COUNT };

struct channel_message {
    json_t *body;
    int fds[ENTRY_FD_COUNT];
    size_t fd_count;
};
void channel_message_done(struct channel_message *message);
#define AUTO_CHANNEL_MESSAGE __attribute__((cleanup(channel_message_done)))

/* Borrows all that is in `message`. */
struct error *channel_send(int fd, const struct channel_message *message) MUST_USE;
/* EPIPE if the peer has gone. */
struct error *channel_receive(int fd, struct channel_message *ret) MUST_USE;

/* Asks the running sandbox, and takes the reference to `request`. A failure in the reply is returned as an error,
 * and the reply is then set too. */
struct error *channel_call(json_t *request, struct channel_message *ret_reply) MUST_USE;

json_t *channel_describe_error(const struct error *error) ALLOCATES;
/* NULL unless `body` is a failure. */
struct error *channel_error_in(const json_t *body) MUST_USE;
