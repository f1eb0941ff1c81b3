{{- define "lateen.webhook" -}}
# The control plane writes caBundle and nothing else. It is absent here so that applying this again keeps it.
clientConfig:
  service:
    name: {{ include "lateen.control" . }}
    namespace: {{ quote .Release.Namespace }}
    path: /validate
    port: 443
matchConditions:
  - name: for-this-revision
    expression: >-
      !has(object.metadata.labels) || !("istio.io/rev" in object.metadata.labels) ||
      object.metadata.labels["istio.io/rev"] == {{ include "lateen.revision" . | quote }}
sideEffects: None
admissionReviewVersions: [v1]
{{- end }}

{{- if and .Values.control.enabled .Values.control.webhook.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ include "lateen.validator" . }}
  # An istiod would take over a configuration that is labelled with its revision, and make every entry fail closed.
  labels: {{- omit (include "lateen.labels" (list . "control") | fromYaml) "istio.io/rev" | toYaml | nindent 4 }}
webhooks:
  - name: {{ include "lateen.control" . }}.{{ .Release.Namespace }}.svc
    {{- include "lateen.webhook" . | nindent 4 }}
    rules:
      {{- range .Files.Get "kinds.yaml" | fromYamlArray }}
      - apiGroups: [{{ .group }}]
        apiVersions: ["*"]
        resources: [{{ .plural }}]
        operations: [CREATE, UPDATE]
        scope: Namespaced
      {{- end }}
    failurePolicy: {{ .Values.control.webhook.failurePolicy }}
  # This one only warns, so it must never stand in the way.
  - name: ignored.{{ include "lateen.control" . }}.{{ .Release.Namespace }}.svc
    {{- include "lateen.webhook" . | nindent 4 }}
    rules:
      {{- range $group, $plurals := .Files.Get "ignored-kinds.yaml" | fromYaml }}
      - apiGroups: [{{ $group }}]
        apiVersions: ["*"]
        resources: [{{ join ", " $plurals }}]
        operations: [CREATE, UPDATE]
        scope: Namespaced
      {{- end }}
    failurePolicy: Ignore
    timeoutSeconds: 2
{{- end }}
