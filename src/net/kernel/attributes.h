/* Reads netlink's messages and attributes through the checked cursor, with no library. */
#pragma once

#include "base/slice.h"

#include <linux/netlink.h>

/* *ret_body is what follows the header. */
bool netlink_take_message(struct slice *in, struct nlmsghdr *ret_header, struct slice *ret_body);
/* Takes attributes up to and including the next of that type. */
bool netlink_take_attribute(struct slice *in, uint16_t type, struct slice *ret);
/* Both are empty if there is none. A text comes without its NUL. */
struct slice netlink_attribute(struct slice attributes, uint16_t type);
struct slice netlink_text_attribute(struct slice attributes, uint16_t type);
/* The errno value in the body of NLMSG_ERROR or NLMSG_DONE, or zero. */
int netlink_error_code(struct slice body);
