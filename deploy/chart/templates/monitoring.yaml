{{- $monitoring := .Values.monitoring | default dict }}
{{- /* (list $ PART NAME LABELS) */}}
{{- define "lateen.monitoringMetadata" -}}
{{- $ := first . }}{{ $labels := merge (include "lateen.labels" . | fromYaml) ($.Values.monitoring.labels | default dict) (last .) -}}
metadata:
  name: {{ index . 2 }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
{{- end }}

{{- range $part := list "control" "agent" "proxy" "gateway" }}
{{- if and $monitoring.podMonitors (eq $part "gateway" | ternary (include "lateen.hasGateway" $) (get $.Values $part | default dict).enabled) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "lateen.monitoringMetadata" (list $ $part (eq $part "control" | ternary (include "lateen.control" $) (print "lateen-" $part)) dict) }}
spec:
  selector:
    matchLabels: {{- include "lateen.selector" (list $ $part) | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      path: /metrics
      interval: {{ $monitoring.interval | default "30s" }}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- end }}

{{- /* A release that only adds a revision leaves these two to the first. */}}
{{- if or .Values.agent.enabled .Values.proxy.enabled (eq (include "lateen.revision" .) "default") }}
{{- if $monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "lateen.monitoringMetadata" (list . "monitoring" (print "lateen-alerts" (include "lateen.suffix" .)) dict) }}
spec:
  {{- $url := $monitoring.troubleshootingUrl | default "docs/troubleshooting.md" }}
  {{- .Files.Get "monitoring/alerts.yaml" | replace "docs/troubleshooting.md" $url | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
{{ include "lateen.monitoringMetadata" (list . "monitoring" (print "lateen-dashboard" (include "lateen.suffix" .)) (dict "grafana_dashboard" "1")) }}
data:
  lateen.json: | {{- .Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
