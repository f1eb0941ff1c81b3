/* One Address, Authorization or Struct. What decodes must survive being encoded and decoded again. */
#include "fuzz.h"

#include "mesh/codec.h"
#include "mesh/struct_codec.h"

static bool recode_address(struct slice bytes, struct buffer *out)
{
    struct mesh_address address = {0};
    if (!succeeds(mesh_address_decode(bytes, NULL, 0, &address)))
        return false;
    if (address.workload)
        workload_encode(address.workload, out);
    else
        service_encode(address.service, out);
    mesh_address_release(&address);
    return true;
}

static bool recode_policy(struct slice bytes, struct buffer *out)
{
    AUTO(policy_release) const struct policy *policy = NULL;
    if (!succeeds(policy_decode(bytes, NULL, &policy))) {
        policy = policy_stand_in("shop/broken", bytes, "istio-system");
        return false;
    }
    policy_encode(policy, out);
    return true;
}

static bool recode_struct(struct slice bytes, struct buffer *out)
{
    AUTO_JSON json_t *object = NULL;
    return succeeds(struct_decode(bytes, &object)) && succeeds(struct_encode(object, out));
}

void fuzz(struct slice input)
{
    bool (*const recoders[])(struct slice, struct buffer *) = {recode_address, recode_policy, recode_struct};
    uint8_t kind = 0;
    slice_take_u8(&input, &kind);
    kind %= ARRAY_LEN(recoders);
    AUTO_BUFFER struct buffer once = {0};
    AUTO_BUFFER struct buffer twice = {0};
    if (recoders[kind](input, &once))
        CHECK(recoders[kind](buffer_slice(&once), &twice) && slice_equal(buffer_slice(&once), buffer_slice(&twice)));
}
