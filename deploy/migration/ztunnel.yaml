# Values for Istio's ztunnel chart. See docs/migrate-from-istio.md.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: lateen/stage, operator: NotIn, values: [proxy, all]}]
