# Values for Istio's cni chart. See docs/migrate-from-istio.md.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: lateen/stage, operator: NotIn, values: [all]}]
  # Lateen's agent has the same. With only that one, the scheduler can take five minutes to see that it has left.
  podAntiAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      - labelSelector: {matchLabels: {k8s-app: istio-cni-node}}
        topologyKey: kubernetes.io/hostname
# On the way back, this makes it write its rules into the pods that are running.
ambient:
  reconcileIptablesOnStartup: true
