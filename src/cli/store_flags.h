/* The flags by which a command chooses its store; see store_open. Each macro takes a struct store_choice *. */
#pragma once

#include "cli/command.h"
#include "kube/store.h"

/* clang-format off */
#define CLUSTER_FLAGS(choice)                                                                                          \
    {"kubeconfig", 0, "FILE", "Names the cluster (default: $KUBECONFIG, ~/.kube/config, or the pod's own)",            \
     .text = &(choice)->kubeconfig},                                                                                   \
    {"context", 0, "NAME", "The kubeconfig's context, if not the current one", .text = &(choice)->context}

#define STORE_FLAGS(choice)                                                                                            \
    CLUSTER_FLAGS(choice),                                                                                             \
    {"store", 0, "DIR", "Keep the objects in this directory, not in a cluster", .text = &(choice)->directory}
/* clang-format on */
