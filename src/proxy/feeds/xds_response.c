#include "proxy/feeds/xds_response.h"

#include "base/buffer.h"
#include "base/protobuf_field.h"

enum { TAG_RESOURCE = PROTOBUF_TAG(2, PROTOBUF_BYTES) };

bool xds_response_open(struct slice message, struct xds_response *ret)
{
    *ret = (struct xds_response){.unread = message};
    AUTO_BUFFER struct buffer head = {0};
    for (struct protobuf_field field; message.len > 0;) {
        struct slice before = message;
        if (!protobuf_take_field(&message, &field))
            return false;
        if (field.tag == TAG_RESOURCE)
            ret->resource_count++;
        else
            buffer_add(&head, slice_take_at_most(&before, before.len - message.len));
    }
    ret->head = xds__delta_response__unpack(NULL, head.len, head.data);
    /* protobuf-c also takes a resource whose tag is padded with high bits, which would be lost here. */
    return ret->head && ret->head->n_resources == 0;
}

bool xds_response_take_resource(struct xds_response *response, struct slice *ret)
{
    for (struct protobuf_field field; protobuf_take_field(&response->unread, &field);) {
        if (field.tag == TAG_RESOURCE) {
            *ret = field.bytes;
            return true;
        }
    }
    return false;
}

void xds_response_done(struct xds_response *response)
{
    xds__delta_response__free_unpacked(response->head, NULL);
}
