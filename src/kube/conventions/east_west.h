/* The names by which Kubernetes objects join clusters and networks into one mesh. */
#pragma once

#include "base/text.h"
#include "kube/kind.h"

#define NETWORK_LABEL "topology.istio.io/network"
#define REMOTE_SECRET_LABEL "istio/multiCluster"
#define EAST_WEST_CLASS "istio-east-west"
#define PART_OF_LABEL "app.kubernetes.io/part-of"

/* Whether Lateen runs this Gateway, and so writes its status. */
static inline bool gateway_is_own_east_west(const json_t *gateway)
{
    return text_equal(JSON_TEXT(gateway, "spec", "gatewayClassName"), EAST_WEST_CLASS) &&
           text_equal(object_label(gateway, PART_OF_LABEL), "lateen");
}
