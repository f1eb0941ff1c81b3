{{- /* (list $ REVISION NAME NAMESPACE_EXPRESSIONS POD_EXPRESSIONS). No two entries match the same pod. */}}
{{- define "lateen.injectorEntry" -}}
{{- $ := first . -}}
# istiod rewrites only entries whose names end in sidecar-injector.istio.io.
- name: {{ index . 2 }}.lateen-injector.{{ $.Release.Namespace }}.svc
  # The control plane writes caBundle and nothing else. It is absent here so that applying this again keeps it.
  clientConfig:
    service:
      name: {{ include "lateen.control" (dict "Values" (dict "revision" (index . 1))) }}
      namespace: {{ quote $.Release.Namespace }}
      path: /inject
      port: 443
  rules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: "*"}]
  namespaceSelector: {matchExpressions: {{ index . 3 | toJson }}}
  objectSelector: {matchExpressions: {{ index . 4 | toJson }}}
  # Istio's configurations sort first. A pod that has its Envoy need not wait for this control plane.
  matchConditions:
    - name: has-no-envoy
      expression: '!has(object.spec.volumes) || !object.spec.volumes.exists(volume, volume.name == "istio-envoy") ||
        !has(object.metadata.annotations) || !("sidecar.istio.io/status" in object.metadata.annotations)'
  failurePolicy: Fail
  reinvocationPolicy: {{ $.Values.sidecar.reinvocationPolicy | default "Never" }}
  sideEffects: None
  admissionReviewVersions: [v1]
{{- end }}

{{- /* (list $ REVISION LABEL): LABEL is the value of istio.io/rev that it answers for. "default" has further entries. */}}
{{- define "lateen.injectorConfiguration" -}}
{{- $ := first . }}{{ $revision := index . 1 }}{{ $label := index . 2 }}
{{- $hasRevision := dict "key" "istio.io/rev" "operator" "In" "values" (list $label) }}
{{- $noRevision := dict "key" "istio.io/rev" "operator" "DoesNotExist" }}
{{- $isEnabled := dict "key" "istio-injection" "operator" "In" "values" (list "enabled") }}
{{- $noInjection := dict "key" "istio-injection" "operator" "DoesNotExist" }}
{{- $asks := dict "key" "sidecar.istio.io/inject" "operator" "In" "values" (list "true") }}
{{- /* Lateen's own pods all say "false", so none of them waits for this webhook. */}}
{{- $consents := dict "key" "sidecar.istio.io/inject" "operator" "NotIn" "values" (list "false") }}
{{- $isSilent := dict "key" "sidecar.istio.io/inject" "operator" "DoesNotExist" }}
{{- $notSystem := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" (list "kube-system" "kube-public" "kube-node-lease" "local-path-storage" $.Release.Namespace | uniq) }}
{{- $labels := merge (dict "app.kubernetes.io/name" "lateen-injector" "istio.io/rev" $revision) (include "lateen.labels" (list $ "control") | fromYaml) }}
{{- if eq $label "default" }}{{ $_ := set $labels "istio.io/tag" "default" }}{{ end -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: lateen-injector{{ if ne $label "default" }}-{{ $label }}{{ end }}
  labels: {{- toYaml $labels | nindent 4 }}
webhooks:
  {{- include "lateen.injectorEntry" (list $ $revision "rev.namespace" (list $hasRevision $noInjection) (list $consents)) | nindent 2 }}
  {{- include "lateen.injectorEntry" (list $ $revision "rev.object" (list $noRevision $noInjection) (list $hasRevision $consents)) | nindent 2 }}
  {{- if eq $label "default" }}
  {{- include "lateen.injectorEntry" (list $ $revision "namespace" (list $isEnabled) (list $consents)) | nindent 2 }}
  {{- include "lateen.injectorEntry" (list $ $revision "object" (list $noRevision $noInjection) (list $asks $noRevision)) | nindent 2 }}
  {{- if $.Values.sidecar.enableNamespacesByDefault }}
  {{- include "lateen.injectorEntry" (list $ $revision "auto" (list $noRevision $noInjection $notSystem) (list $isSilent $noRevision)) | nindent 2 }}
  {{- end }}
  {{- end }}
{{- end }}

{{- $own := include "lateen.revision" . }}
{{- if and (include "lateen.injects" .) (ne $own "default") }}
---
{{ include "lateen.injectorConfiguration" (list . $own $own) }}
{{- end }}
{{- with include "lateen.defaultInjector" . }}
---
{{ include "lateen.injectorConfiguration" (list $ . "default") }}
{{- end }}
