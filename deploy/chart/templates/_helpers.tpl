{{/* Names, and what the parts share. A helper for a part takes (list $ PART ...), where PART is its key in the values. */}}

{{- define "lateen.revision" -}}
{{ .Values.revision | default "default" }}
{{- end }}

{{- define "lateen.suffix" -}}
{{ if ne (include "lateen.revision" .) "default" }}-{{ .Values.revision }}{{ end }}
{{- end }}

{{- define "lateen.control" -}}
lateen-control{{ include "lateen.suffix" . }}
{{- end }}

{{- define "lateen.meshConfigMap" -}}
lateen-mesh{{ include "lateen.suffix" . }}
{{- end }}

{{- define "lateen.validator" -}}
lateen-validator{{ include "lateen.suffix" . }}
{{- end }}

{{/* "true", or nothing. Istio's values turn it on with the variable. */}}
{{- define "lateen.isMultiCluster" -}}
{{ if or (.Values.multiCluster | default dict).enabled (eq (get (.Values.control.env | default dict) "AMBIENT_ENABLE_MULTI_NETWORK" | toString) "true") }}true{{ end }}
{{- end }}

{{/* meshConfig, with the label that makes a Service global unless it has scopes of its own. */}}
{{- define "lateen.meshConfig" -}}
{{- $config := deepCopy .Values.meshConfig }}
{{- if and (include "lateen.isMultiCluster" .) (not (or (hasKey $config "serviceScopeConfigs") (hasKey $config "service_scope_configs"))) }}
{{- $selector := dict "matchLabels" (dict "istio.io/global" "true") }}
{{- $_ := set $config "serviceScopeConfigs" (list (dict "servicesSelector" $selector "scope" "GLOBAL")) }}
{{- end }}
{{- toYaml $config }}
{{- end }}

{{/* agent.cni, with the platform's settings in its gaps. */}}
{{- define "lateen.cni" -}}
{{- $platforms := .Files.Get "platforms.yaml" | fromYaml -}}
{{ merge (deepCopy .Values.agent.cni) (get $platforms (.Values.platform | default "usual")) $platforms.usual | toYaml }}
{{- end }}

{{- define "lateen.excludedNamespaces" -}}
{{ append .Values.agent.excludeNamespaces .Release.Namespace | uniq | join "," }}
{{- end }}

{{/* (list $ PART) */}}
{{- define "lateen.selector" -}}
{{- $ := first . }}{{ $part := index . 1 -}}
app.kubernetes.io/name: lateen-{{ $part }}
{{- if eq $part "control" }}
istio.io/rev: {{ include "lateen.revision" $ | quote }}
{{- end }}
{{- end }}

{{/* (list $ PART) */}}
{{- define "lateen.labels" -}}
{{- $ := first . -}}
{{ include "lateen.selector" . }}
app.kubernetes.io/part-of: lateen
app.kubernetes.io/instance: {{ $.Release.Name | quote }}
app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
{{- end }}

{{/* (list $ PART NAME): the metadata of an object in the release's namespace. */}}
{{- define "lateen.metadata" -}}
{{- $ := first . -}}
metadata:
  name: {{ index . 2 }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "lateen.labels" . | nindent 4 }}
{{- end }}

{{/* (list $ PART NAME) */}}
{{- define "lateen.clusterMetadata" -}}
metadata:
  name: {{ index . 2 }}
  labels: {{- include "lateen.labels" . | nindent 4 }}
{{- end }}

{{/* (list $ KIND NAME): gives the role NAME to the service account NAME. */}}
{{- define "lateen.binding" -}}
{{- $ := first . -}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: {{ index . 2 }}}
subjects: [{kind: ServiceAccount, name: {{ index . 2 }}, namespace: {{ $.Release.Namespace | quote }}}]
{{- end }}

{{/* (list $ PART LABELS METRICS_PORT): LABELS are those by which Istio's tools know the part. */}}
{{- define "lateen.podMetadata" -}}
{{- $ := first . }}{{ $values := get $.Values (index . 1) }}
{{- $outside := dict "istio.io/dataplane-mode" "none" "sidecar.istio.io/inject" "false" }}
{{- $labels := merge (include "lateen.labels" . | fromYaml) (index . 2) $outside ($values.podLabels | default dict) }}
{{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" (index . 3 | int | toString) -}}
metadata:
  labels: {{- toYaml $labels | nindent 4 }}
  annotations: {{- mergeOverwrite $scrape ($values.podAnnotations | default dict) | toYaml | nindent 4 }}
{{- end }}

{{/* (list $ PART TOLERATIONS): where a pod runs, and how it gets its image. */}}
{{- define "lateen.placement" -}}
{{- $ := first . }}{{ $values := get $.Values (index . 1) -}}
nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") ($values.nodeSelector | default dict) | toYaml | nindent 2 }}
{{- $affinity := deepCopy ($values.affinity | default dict) }}
{{- if eq (index . 1) "agent" }}
{{- /* Istio's agent has this label too, so the scheduler never puts either on a node that has the other. */}}
{{- $agents := dict "labelSelector" (dict "matchLabels" (dict "k8s-app" "istio-cni-node")) "namespaces" (list $.Release.Namespace "istio-system" "kube-system" | uniq) "topologyKey" "kubernetes.io/hostname" }}
{{- $terms := append (dig "podAntiAffinity" "requiredDuringSchedulingIgnoredDuringExecution" list $affinity) $agents }}
{{- $_ := mergeOverwrite $affinity (dict "podAntiAffinity" (dict "requiredDuringSchedulingIgnoredDuringExecution" $terms)) }}
{{- end }}
{{- with $affinity }}
affinity: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with concat (index . 2) ($values.tolerations | default list) }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with $.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
enableServiceLinks: false
{{- end }}

{{/* (list $ PART) */}}
{{- define "lateen.image" -}}
{{- $ := first . }}{{ $image := $.Values.image }}{{ $reference := (get $.Values (index . 1)).image }}
{{- if not $reference }}
{{- $why := "image.repository is required. No image is published: `make push REGISTRY=...` builds one and pushes it as REGISTRY/lateen" }}
{{- $reference = printf "%s:%s" (required $why $image.repository) ($image.tag | default $.Chart.AppVersion) }}
{{- with $image.digest }}{{ $reference = printf "%s@%s" $reference . }}{{ end }}
{{- end -}}
image: {{ quote $reference }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* (list $ PART TEXTS FIELDS): TEXTS and FIELDS map variables to values and to fields of the pod. The user's win. */}}
{{- define "lateen.env" -}}
{{- $ := first . }}{{ $texts := index . 2 }}
{{- range $name, $value := (get $.Values (index . 1)).env }}{{ $_ := set $texts $name $value }}{{ end }}
{{- $fields := merge (index . 3) (dict "POD_NAME" "metadata.name" "POD_NAMESPACE" "metadata.namespace") -}}
env:
  {{- range $name, $path := $fields }}
  {{- if not (hasKey $texts $name) }}
  - name: {{ $name }}
    valueFrom: {fieldRef: {apiVersion: v1, fieldPath: {{ $path }}}}
  {{- end }}
  {{- end }}
  {{- range $name, $value := $texts }}
  - name: {{ quote $name }}
    value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
  {{- end }}
{{- end }}

{{/* (list $ PART): the end of the arguments of the control plane or the agent. */}}
{{- define "lateen.lastArgs" -}}
{{- $ := first . -}}
- --log-level={{ $.Values.log.level }}
{{- if $.Values.log.json }}
- --log-json
{{- end }}
{{- range (get $.Values (index . 1)).extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{/* For a container that needs nothing. OpenShift chooses the user itself. */}}
{{- define "lateen.unprivileged" -}}
securityContext:
  runAsNonRoot: true
  {{- if ne .Values.platform "openshift" }}
  runAsUser: 1337
  runAsGroup: 1337
  {{- end }}
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  seccompProfile: {type: RuntimeDefault}
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The part of a security context that the agent and the proxy share. Only root is given added capabilities. */}}
{{- define "lateen.confinedRoot" -}}
runAsUser: 0
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
seccompProfile: {type: RuntimeDefault}
{{- with .Values.seLinuxType | default (eq .Values.platform "openshift" | ternary "spc_t" "") }}
seLinuxOptions: {type: {{ quote . }}}
{{- end }}
{{- end }}
