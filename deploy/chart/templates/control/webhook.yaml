{{- if and .Values.control.enabled .Values.control.webhook.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
{{ include "lateen.clusterMetadata" (list . "control" (include "lateen.validator" .)) }}
webhooks:
  - name: {{ include "lateen.control" . }}.{{ .Release.Namespace }}.svc
    # The control plane writes caBundle and nothing else. It is absent here so that applying this again keeps it.
    clientConfig:
      service:
        name: {{ include "lateen.control" . }}
        namespace: {{ quote .Release.Namespace }}
        path: /validate
        port: 443
    rules:
      {{- range .Files.Get "kinds.yaml" | fromYamlArray }}
      - apiGroups: [{{ .group }}]
        apiVersions: ["*"]
        resources: [{{ .plural }}]
        operations: [CREATE, UPDATE]
        scope: Namespaced
      {{- end }}
    matchConditions:
      - name: for-this-revision
        expression: >-
          !has(object.metadata.labels) || !("istio.io/rev" in object.metadata.labels) ||
          object.metadata.labels["istio.io/rev"] == {{ include "lateen.revision" . | quote }}
    failurePolicy: {{ .Values.control.webhook.failurePolicy }}
    sideEffects: None
    admissionReviewVersions: [v1]
{{- end }}
