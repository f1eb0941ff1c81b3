# Values for Lateen's chart while it shares a cluster with Istio. See docs/migrate-from-istio.md.
crds:
  install: false
control:
  enabled: false
proxy:
  controlAddress: istiod.istio-system.svc:15012
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{key: lateen/stage, operator: In, values: [overlap, proxy, all]}]
agent:
  holdLabel: lateen/moving
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{key: lateen/stage, operator: In, values: [all]}]
