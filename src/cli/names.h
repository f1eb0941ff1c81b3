/* The names that the Helm chart gives, by which commands find what it installed. name_for_revision adds a revision to
 * those of the control plane and its ConfigMap. */
#pragma once

#include "control/settings.h"
#include "kube/conventions/east_west.h"
#include "kube/conventions/injectors.h"

#define DEFAULT_SYSTEM_NAMESPACE "istio-system"
#define DEFAULT_REVISION "default"
#define CONTROL_NAME "lateen-control"
#define MESH_CONFIG_NAME "lateen-mesh"
#define AGENT_NAME "lateen-agent"
#define PROXY_NAME "lateen-proxy"
#define GATEWAY_NAME "lateen-gateway"
#define LOCAL_IMAGE "localhost/lateen" /* As `make image` names it. */

#define NAME_LABEL "app.kubernetes.io/name"
#define PART_OF_LATEEN PART_OF_LABEL "=lateen"
#define INJECTION_KEY "istio-injection"
