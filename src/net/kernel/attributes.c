#include "net/kernel/attributes.h"

#include <errno.h>
#include <limits.h>

static bool take_struct(struct slice *in, void *out, size_t size)
{
    struct slice bytes;
    if (!slice_take(in, size, &bytes))
        return false;
    memcpy(out, bytes.data, size);
    return true;
}

/* A length that was less than its own header has wrapped around, and so fails here. */
static bool take_padded(struct slice *in, size_t len, struct slice *ret)
{
    if (!slice_take(in, len, ret))
        return false;
    slice_take_at_most(in, NLMSG_ALIGN(len) - len);
    return true;
}

bool netlink_take_message(struct slice *in, struct nlmsghdr *ret_header, struct slice *ret_body)
{
    return take_struct(in, ret_header, sizeof(*ret_header)) &&
           take_padded(in, ret_header->nlmsg_len - sizeof(*ret_header), ret_body);
}

bool netlink_take_attribute(struct slice *in, uint16_t type, struct slice *ret)
{
    struct nlattr header;
    while (take_struct(in, &header, sizeof(header)) && take_padded(in, header.nla_len - sizeof(header), ret)) {
        if ((header.nla_type & NLA_TYPE_MASK) == type)
            return true;
    }
    return false;
}

struct slice netlink_attribute(struct slice attributes, uint16_t type)
{
    struct slice value;
    return netlink_take_attribute(&attributes, type, &value) ? value : (struct slice){0};
}

struct slice netlink_text_attribute(struct slice attributes, uint16_t type)
{
    struct slice value = netlink_attribute(attributes, type), text;
    return slice_take_until(&value, '\0', &text) ? text : value;
}

int netlink_error_code(struct slice body)
{
    int negative;
    if (!take_struct(&body, &negative, sizeof(negative)) || negative >= 0)
        return 0;
    return negative > INT_MIN ? -negative : EPROTO;
}
