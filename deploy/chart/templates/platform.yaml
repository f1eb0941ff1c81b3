{{- $name := print "lateen" (include "lateen.suffix" .) }}
{{- if eq .Values.platform "gke" }}
# Outside kube-system, GKE admits a critical pod only where a quota covers it.
apiVersion: v1
kind: ResourceQuota
{{ include "lateen.metadata" (list . "platform" (print $name "-critical-pods")) }}
spec:
  hard: {pods: "50000"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
{{- end }}
{{- if and (eq .Values.platform "openshift") (or .Values.agent.enabled .Values.proxy.enabled) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "lateen.metadata" (list . "platform" (print $name "-host-access")) }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "lateen.metadata" (list . "platform" (print $name "-host-access")) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-host-access}
subjects:
  {{- range list "agent" "proxy" }}
  {{- if (get $.Values .).enabled }}
  - {kind: ServiceAccount, name: lateen-{{ . }}, namespace: {{ quote $.Release.Namespace }}}
  {{- end }}
  {{- end }}
  {{- if .Values.agent.holdLabel }}
  - {kind: ServiceAccount, name: lateen-hold, namespace: {{ quote .Release.Namespace }}}
  {{- end }}
{{- end }}
