/* The names under which Lateen's own features travel in the workload API. Other proxies ignore them. */
#pragma once

#define EXTENSION_REGISTRY_ONLY "lateen/registry-only" /* On a workload, as is the next. */
#define EXTENSION_REGISTRY_AUDIT "lateen/registry-audit"
#define EXTENSION_CLIENT_AFFINITY "lateen/client-ip-affinity" /* On a service, as is the next. */
#define EXTENSION_GLOBAL "lateen/global"
