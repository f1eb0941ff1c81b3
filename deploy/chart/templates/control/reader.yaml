{{- if and .Values.control.enabled (include "lateen.isMultiCluster" .) }}
{{- $name := print "lateen-reader" (include "lateen.suffix" .) }}
# As whom the control planes of other clusters read this one. `lateen remote-secret` gives it a token.
apiVersion: v1
kind: ServiceAccount
{{ include "lateen.metadata" (list . "control" $name) }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "lateen.clusterMetadata" (list . "control" $name) }}
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, pods, services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "lateen.clusterMetadata" (list . "control" $name) }}
{{ include "lateen.binding" (list . "ClusterRole" $name) }}
{{- end }}
