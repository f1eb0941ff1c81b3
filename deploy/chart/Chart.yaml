apiVersion: v2
name: lateen
description: An Istio-compatible ambient service mesh
type: application
version: 0.2.1
appVersion: 0.2.1
kubeVersion: ">= 1.30.0-0"
keywords: [service-mesh, mtls, istio, ambient]
annotations:
  licenses: Apache-2.0
