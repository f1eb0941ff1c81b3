{{- if .Values.control.enabled }}
{{- $name := include "lateen.control" . }}
apiVersion: v1
kind: ServiceAccount
{{ include "lateen.metadata" (list . "control" $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "lateen.clusterMetadata" (list . "control" $name) }}
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, pods, services]
    verbs: [get, list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch]
  {{- range .Files.Get "kinds.yaml" | fromYamlArray }}
  - apiGroups: [{{ .group }}]
    resources: [{{ .plural }}]
    verbs: [get, list, watch]
  - apiGroups: [{{ .group }}]
    resources: [{{ .plural }}/status]
    verbs: [patch]
  {{- end }}
  # To report what has no effect.
  {{- range $group, $plurals := .Files.Get "ignored-kinds.yaml" | fromYaml }}
  - apiGroups: [{{ $group }}]
    resources: [{{ join ", " $plurals }}]
    verbs: [list, watch]
  {{- end }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # Waypoints, and whether a Service is bound to its own.
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways, gatewayclasses]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  # The roots, in each namespace. They are made by server-side apply, which lets `create` be limited to a name.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ quote .Values.rootConfigMap }}]
    verbs: [get, list, watch, create, update, patch]
  {{- if .Values.control.webhook.enabled }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [{{ include "lateen.validator" . }}]
    verbs: [get, list, watch, update]
  {{- end }}
  {{- if include "lateen.injects" . }}
  # Whoever can write any such configuration can change any object. `lateen tag` grants each tag's by its name.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ list "lateen-injector" (print "lateen-injector" (include "lateen.suffix" .)) | uniq | join ", " }}]
    verbs: [update]
  {{- end }}
  {{- if include "lateen.isMultiCluster" . }}
  - apiGroups: [gateway.networking.k8s.io]
    resources: [gateways/status]
    verbs: [patch]
  {{- end }}
  {{- if .Values.control.untaint.enabled }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "lateen.clusterMetadata" (list . "control" $name) }}
{{ include "lateen.binding" (list . "ClusterRole" $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "lateen.metadata" (list . "control" $name) }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [cacerts, istio-ca-secret]
    verbs: [get, list, watch, update]
  {{- if include "lateen.isMultiCluster" . }}
  # Remote Secrets are found by a label, to which a right cannot be limited.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch]
  {{- end }}
  # The second is istiod's lock. While that is held, the roots in each namespace are left to istiod.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ include "lateen.meshConfigMap" . }}, istio-namespace-controller-election]
    verbs: [get, list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [get, update]
  # Replicas race to create these two, and a plain create cannot be limited to a name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "lateen.metadata" (list . "control" $name) }}
{{ include "lateen.binding" (list . "Role" $name) }}
{{- end }}
