#include "agent/zds/requests.h"

#include "base/message.h"
#include "proto/zds.pb-c.h"

void zds_encode_add(struct buffer *out, const struct zds_pod *pod)
{
    Zds__PodInfo info = ZDS__POD_INFO__INIT;
    info.name = (char *)pod->name;
    info.namespace_ = (char *)pod->namespace;
    info.service_account = (char *)pod->service_account;
    Zds__Add add = ZDS__ADD__INIT;
    add.uid = (char *)pod->uid;
    add.info = &info;
    Zds__Request request = ZDS__REQUEST__INIT;
    request.payload_case = ZDS__REQUEST__PAYLOAD_ADD;
    request.add = &add;
    message_add_packed(out, &request.base);
}

void zds_encode_keep(struct buffer *out, const char *uid)
{
    Zds__Keep keep = ZDS__KEEP__INIT;
    keep.uid = (char *)uid;
    Zds__Request request = ZDS__REQUEST__INIT;
    request.payload_case = ZDS__REQUEST__PAYLOAD_KEEP;
    request.keep = &keep;
    message_add_packed(out, &request.base);
}

void zds_encode_delete(struct buffer *out, const char *uid)
{
    Zds__Delete delete = ZDS__DELETE__INIT;
    delete.uid = (char *)uid;
    Zds__Request request = ZDS__REQUEST__INIT;
    request.payload_case = ZDS__REQUEST__PAYLOAD_DEL;
    request.del = &delete;
    message_add_packed(out, &request.base);
}

void zds_encode_snapshot_end(struct buffer *out)
{
    Zds__SnapshotSent end = ZDS__SNAPSHOT_SENT__INIT;
    Zds__Request request = ZDS__REQUEST__INIT;
    request.payload_case = ZDS__REQUEST__PAYLOAD_SNAPSHOT_SENT;
    request.snapshot_sent = &end;
    message_add_packed(out, &request.base);
}
