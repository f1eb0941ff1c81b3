/* Network namespaces, held as descriptors. Safe on any thread.
 *
 * "Home" is the namespace that the process was in when it first visited another; a child of fork() starts afresh.
 * Every thread lives there between visits, and one that cannot get back aborts the process, because its next
 * socket would land in somebody else's network. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

/* In place of a descriptor, for functions that can also work where the caller is. It is not -1, so that a descriptor
 * which is closed or was never opened fails, instead of aiming a pod's rules or sockets at the node. */
enum { NETNS_CURRENT = -2 };

/* The kernel reuses an identity once its namespace is gone, so it is unique only while something holds that. */
struct netns_id {
    uint64_t device;
    uint64_t inode;
};

static inline bool netns_id_equal(struct netns_id a, struct netns_id b)
{
    return a.device == b.device && a.inode == b.inode;
}

/* Anything but a network namespace is EINVAL. The caller owns *ret_fd. `ret_id` may be NULL. */
struct error *netns_open(const char *path, int *ret_fd, struct netns_id *ret_id) MUST_USE;
/* The same check for a descriptor, such as one that a peer has sent. Accepts NETNS_CURRENT. */
struct error *netns_identify(int fd, struct netns_id *ret) MUST_USE;
/* A new, empty namespace, which lasts while something holds it. The calling thread stays at home. */
struct error *netns_create(int *ret_fd) MUST_USE;

/* Moves the calling thread alone. Each success needs a netns_leave, and visits do not nest. NETNS_CURRENT makes
 * both calls do nothing. */
struct error *netns_enter(int fd) MUST_USE;
void netns_leave(void); /* Keeps errno. */

/* As socket(2), with SOCK_CLOEXEC added: returns -1 and sets errno on failure. The socket stays in that namespace
 * wherever it is used. Costs two more system calls and no allocation, so it suits the data path. */
int netns_socket(int fd, int domain, int type, int protocol) MUST_USE;

/* `name` is a path below /proc/sys, such as "net/ipv4/ip_forward". */
struct error *netns_set_sysctl(int fd, const char *name, const char *value) MUST_USE;
