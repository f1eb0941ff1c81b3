# docs/reference/chart.md describes each value.

image:
  # Required: where `make push` put the image.
  repository: ""
  # Empty for the chart's own version.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# gke, k3d, k3s, microk8s, minikube or openshift. Others, such as kind and EKS, need none.
platform: ""
# For the agent and the proxy, where SELinux is enforced: usually spc_t.
seLinuxType: ""
revision: ""
clusterName: Kubernetes
clusterDomain: cluster.local
# Only for the gateway. The cluster's network is the label topology.istio.io/network, which you set on this namespace.
# The two must be equal.
network: ""
rootConfigMap: istio-ca-root-cert
# Istio's MeshConfig, such as trustDomain and discoverySelectors.
meshConfig: {}

multiCluster:
  # Reads the clusters that remote Secrets name, and lets them read this one.
  enabled: false

crds:
  # Set this unless the cluster has Istio's own CRDs.
  install: false

log:
  level: info
  json: false

monitoring:
  # These two need the Prometheus Operator's CRDs.
  podMonitors: false
  rules: false
  # A ConfigMap, which Grafana's sidecar loads.
  dashboard: false
  # For all three, such as the one by which your Prometheus selects them.
  labels: {}
  interval: 30s
  # Where the alerts' links lead.
  troubleshootingUrl: docs/troubleshooting.md
  # Labels that the proxies leave out of their traffic metrics, which makes for fewer series.
  dropLabels: []

control:
  enabled: true
  replicas: 2
  # NAMESPACE/NAME. Empty for lateen-proxy and ztunnel, in this namespace.
  trustedNodeAccounts: []
  extraHosts: []
  webhook:
    enabled: true
    failurePolicy: Fail
  untaint:
    enabled: false
    taint: cni.istio.io/not-ready
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []

agent:
  enabled: true
  # An empty value is taken from the platform.
  cni:
    mode: ""
    binDir: ""
    confDir: ""
    confName: ""
    netnsDir: ""
  # This namespace is always added.
  excludeNamespaces: [kube-system]
  enablementSelectors: []
  dnsCapture: true
  ipv6: true
  kubeletUid: 0
  # These two are opened on the node.
  healthPort: 15013
  metricsPort: 15014
  # Lets an agent write only its own annotation, and only on its own node's pods.
  admissionPolicy: true
  # For a sidecar's pod that started without its rules: repair, delete, label or "off".
  repair: repair
  # No pod starts on a node that has this label with the value "true". For a migration.
  holdLabel: ""
  uninstallHook: true
  uninstallTimeout: 2m
  maxUnavailable: 1
  resources:
    requests: {cpu: 50m, memory: 32Mi}
  priorityClassName: system-node-critical
  nodeSelector: {}
  tolerations: [{operator: Exists}]

proxy:
  enabled: true
  # Of the DaemonSet. Istio's dashboard and istioctl look for "ztunnel". Changing it stops every proxy at once.
  name: lateen-proxy
  # The revision of the control plane that they use. Empty for this release's.
  revision: ""
  # HOST:PORT. Empty for that control plane.
  controlAddress: ""
  # Empty for controlAddress.
  caAddress: ""
  # A ConfigMap in this namespace, with the certificate revocation lists that the proxies obey.
  revocationList:
    configMap: ""
    key: ca-crl.pem
  terminationGracePeriodSeconds: 30
  maxSurge: 1
  resources:
    requests: {cpu: 200m, memory: 128Mi}
  priorityClassName: system-node-critical
  nodeSelector: {}
  tolerations: [{operator: Exists}]

sidecar:
  # auto: on, unless the proxies use another control plane. Pods that Istio's injector selects are always left to it.
  enabled: auto
  # Whether this release answers for istio-injection=enabled. auto: the release that has the agents and the proxies.
  defaultInjector: auto
  enableNamespacesByDefault: false
  reinvocationPolicy: Never
  # disabled: only pods that ask for a sidecar, or that alwaysInjectSelector matches.
  policy: enabled
  neverInjectSelector: []
  alwaysInjectSelector: []
  # cni: by the agent. init: by an init container with NET_ADMIN. auto: cni if there is an agent.
  capture: auto
  # auto: where every kubelet is 1.33 or later.
  native: auto
  # These two exclude each other.
  dnsCapture: false
  onDemand: false
  rewriteProbes: true
  # Empty for the control plane's.
  image: ""
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {cpu: "2", memory: 1Gi}
  env: {}
  # For injected pods that lack them, such as traffic.sidecar.istio.io/excludeOutboundIPRanges.
  annotations: {}

# The way into this cluster's network from others. It needs the Gateway API's CRDs.
gateway:
  enabled: false
  replicas: 2
  service:
    type: LoadBalancer
    annotations: {}
    # For a cluster with no load balancer.
    externalIPs: []
  # Connections through a pod that is replaced end within this time.
  terminationGracePeriodSeconds: 60
  resources:
    requests: {cpu: 100m, memory: 64Mi}

# control, agent, proxy and gateway each also take: image, env, extraArgs, affinity, podLabels, podAnnotations, volumes
# and volumeMounts.
