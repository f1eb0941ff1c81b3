{{- if .Values.agent.enabled }}
apiVersion: v1
kind: ServiceAccount
{{ include "lateen.metadata" (list . "agent" "lateen-agent") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "lateen.clusterMetadata" (list . "agent" "lateen-agent") }}
rules:
  - apiGroups: [""]
    resources: [namespaces, pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  # The annotation that says a pod is enrolled. admission.yaml limits this to that, and to the agent's node.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  {{- if eq (toString .Values.agent.repair) "delete" }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
{{ include "lateen.clusterMetadata" (list . "agent" "lateen-agent") }}
{{ include "lateen.binding" (list . "ClusterRole" "lateen-agent") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "lateen.metadata" (list . "agent" "lateen-agent") }}
rules:
  # To tell an upgrade from an uninstall.
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [lateen-agent]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "lateen.metadata" (list . "agent" "lateen-agent") }}
{{ include "lateen.binding" (list . "Role" "lateen-agent") }}
{{- end }}
