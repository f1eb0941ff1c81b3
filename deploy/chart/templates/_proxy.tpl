{{/* What the node proxy and the gateway share. Both follow `proxy` for their image, control plane and revocation lists. */}}

{{/* "true", or nothing. Like the node proxies, there is one gateway for all revisions. */}}
{{- define "lateen.hasGateway" -}}
{{ if and (.Values.gateway | default dict).enabled (not (include "lateen.isFurtherRevision" .)) }}true{{ end }}
{{- end }}

{{- define "lateen.proxyRevision" -}}
{{ .Values.proxy.revision | default (include "lateen.revision" .) }}
{{- end }}

{{/* A map, as YAML. */}}
{{- define "lateen.proxyVariables" -}}
{{- $proxy := .Values.proxy }}
{{- $service := include "lateen.control" (dict "Values" (dict "revision" (include "lateen.proxyRevision" .))) }}
{{- $control := $proxy.controlAddress | default (printf "%s.%s.svc:15012" $service .Release.Namespace) }}
{{- $env := dict
    "XDS_ADDRESS" $control
    "CA_ADDRESS" ($proxy.caAddress | default $control)
    "ISTIO_META_CLUSTER_ID" .Values.clusterName
    "CLUSTER_DOMAIN" .Values.clusterDomain
    "IPV6_ENABLED" .Values.agent.ipv6
    "RUST_LOG" .Values.log.level }}
{{- if ($proxy.revocationList | default dict).configMap }}{{ $_ := set $env "CRL_PATH" "/var/run/secrets/revocations/ca-crl.pem" }}{{ end }}
{{- with (.Values.monitoring | default dict).dropLabels }}{{ $_ := set $env "LATEEN_DROP_LABELS" (join "," .) }}{{ end }}
{{- if .Values.log.json }}{{ $_ := set $env "LOG_FORMAT" "json" }}{{ end -}}
{{ toYaml $env }}
{{- end }}

{{/* (list $ PART VARIABLES) */}}
{{- define "lateen.proxyEnv" -}}
{{- $ := first . }}{{ $env := index . 2 }}
{{- range $name, $value := dig "defaultConfig" "proxyMetadata" dict $.Values.meshConfig }}{{ $_ := set $env $name $value }}{{ end }}
{{- $fields := dict "NODE_NAME" "spec.nodeName" "INSTANCE_IP" "status.podIP" "SERVICE_ACCOUNT" "spec.serviceAccountName" -}}
{{ include "lateen.env" (list $ (index . 1) $env $fields) }}
{{- end }}

{{/* (list $ PART) */}}
{{- define "lateen.proxyMounts" -}}
{{- $ := first . -}}
- {name: roots, mountPath: /var/run/secrets/istio, readOnly: true}
- {name: token, mountPath: /var/run/secrets/tokens, readOnly: true}
{{- if ($.Values.proxy.revocationList | default dict).configMap }}
- {name: revocations, mountPath: /var/run/secrets/revocations, readOnly: true}
{{- end }}
{{- with (get $.Values (index . 1)).volumeMounts }}{{ toYaml . | nindent 0 }}{{ end }}
{{- end }}

{{/* (list $ PART) */}}
{{- define "lateen.proxyVolumes" -}}
{{- $ := first . }}{{ $revocations := $.Values.proxy.revocationList | default dict -}}
- name: roots
  configMap: {name: {{ quote $.Values.rootConfigMap }}}
- name: token
  projected:
    sources:
      - serviceAccountToken: {path: istio-token, audience: istio-ca, expirationSeconds: 43200}
{{- with $revocations.configMap }}
# Not optional: a mistyped name or key would revoke nothing, and say nothing.
- name: revocations
  configMap:
    name: {{ quote . }}
    items: [{key: {{ $revocations.key | default "ca-crl.pem" | quote }}, path: ca-crl.pem}]
{{- end }}
{{- with (get $.Values (index . 1)).volumes }}{{ toYaml . | nindent 0 }}{{ end }}
{{- end }}
