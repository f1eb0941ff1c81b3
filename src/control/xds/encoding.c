#include "control/xds/encoding.h"

#include "base/message.h"
#include "mesh/codec.h"

#include <inttypes.h>
#include <stdio.h>

struct blob *xds_encode(const Xds__DeltaResponse *response)
{
    AUTO_BUFFER struct buffer packed = {0};
    message_add_packed(&packed, &response->base);
    return blob_new(buffer_slice(&packed));
}

struct blob *xds_encode_resource(const char *type_url, const char *name, const char *version, struct slice content)
{
    Xds__Any any = XDS__ANY__INIT;
    any.type_url = (char *)type_url;
    any.value = message_bytes(content);
    Xds__Resource resource = XDS__RESOURCE__INIT;
    resource.name = (char *)name;
    resource.version = (char *)version;
    resource.resource = &any;
    Xds__DeltaResponse response = XDS__DELTA_RESPONSE__INIT;
    response.resources = (Xds__Resource *[]){&resource};
    response.n_resources = 1;
    return xds_encode(&response);
}

struct blob *xds_encode_removal(const char *name)
{
    Xds__DeltaResponse response = XDS__DELTA_RESPONSE__INIT;
    response.removed = (char *[]){(char *)name};
    response.n_removed = 1;
    return xds_encode(&response);
}

struct blob *xds_encode_envelope(const char *type_url, uint64_t nonce, bool ends_push)
{
    char digits[sizeof("18446744073709551615")];
    snprintf(digits, sizeof(digits), "%" PRIu64, nonce);
    Xds__DeltaResponse response = XDS__DELTA_RESPONSE__INIT;
    response.type_url = (char *)type_url;
    response.system_version = (char *)(ends_push ? MESH_PUSH_ENDS : MESH_PUSH_CONTINUES);
    response.nonce = digits;
    return xds_encode(&response);
}
