{{- /* Ends the agents first, so that they release their pods while their rights, the proxies and the control plane remain. */}}
{{- define "lateen.hookMetadata" -}}
{{ include "lateen.metadata" (list (first .) "uninstall" "lateen-uninstall") }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-weight: {{ last . | quote }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- if and .Values.agent.enabled .Values.agent.uninstallHook }}
apiVersion: v1
kind: ServiceAccount
{{ include "lateen.hookMetadata" (list . 0) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "lateen.hookMetadata" (list . 0) }}
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [lateen-agent]
    verbs: [get, list, watch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "lateen.hookMetadata" (list . 1) }}
{{ include "lateen.binding" (list . "Role" "lateen-uninstall") }}
---
apiVersion: batch/v1
kind: Job
{{ include "lateen.hookMetadata" (list . 2) }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels:
        {{- include "lateen.labels" (list . "uninstall") | nindent 8 }}
        istio.io/dataplane-mode: none
        sidecar.istio.io/inject: "false"
    spec:
      serviceAccountName: lateen-uninstall
      restartPolicy: Never
      {{- /* The control plane's placement, because the agent's tolerates nodes that are down. */}}
      {{- include "lateen.placement" (list . "control" (list (dict "key" .Values.control.untaint.taint "operator" "Exists"))) | nindent 6 }}
      containers:
        - name: retire-agents
          {{- include "lateen.image" (list . "control") | nindent 10 }}
          args: [retire-agents, --daemonset=lateen-agent, --timeout={{ .Values.agent.uninstallTimeout }}]
          env:
            - {name: POD_NAMESPACE, value: {{ quote .Release.Namespace }}}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
          {{- include "lateen.unprivileged" . | nindent 10 }}
{{- end }}
