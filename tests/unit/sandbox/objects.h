/* Manifests for the planner's tests. */
#pragma once

#include "sandbox/plan/plan.h"

#define CONTAINERS "containers: [{name: app, image: app, ports: [{name: http, containerPort: 8080}]}]"
#define POD(name, spec)                                                                                                \
    "---\n{apiVersion: v1, kind: Pod, metadata: {name: " name ", labels: {app: " name "}}, spec: {" spec CONTAINERS    \
    "}}\n"
#define TEMPLATE(name, spec) "template: {metadata: {labels: {app: " name "}}, spec: {" spec CONTAINERS "}}"
#define WORKLOAD(kind, name, spec, pod_spec)                                                                           \
    "---\n{apiVersion: apps/v1, kind: " kind ", metadata: {name: " name "}, spec: {" spec                              \
    "selector: {matchLabels: {app: " name "}}, " TEMPLATE(name, pod_spec) "}}\n"
#define SERVICE(name, spec)                                                                                            \
    "---\n{apiVersion: v1, kind: Service, metadata: {name: " name "}, spec: {" spec "selector: {app: " name            \
    "}, ports: [{port: 80, targetPort: http}]}}\n"

/* An array of the objects, which the caller owns. */
json_t *parse_manifests(const char *yaml);
/* On two nodes. Fails the test if the manifests are refused. */
struct plan *must_plan(const char *yaml, bool dual_stack, const struct plan *previous);
