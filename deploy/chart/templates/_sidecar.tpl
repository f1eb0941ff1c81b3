{{/* Whether and how sidecars are injected. Each test gives "true" or nothing. */}}

{{/* With --reuse-values, an upgrade from a release that had no injector has no such values. */}}
{{- define "lateen.sidecar" -}}
{{ .Values.sidecar | default (dict "enabled" false) | toJson }}
{{- end }}

{{/* Whether this release is only a further revision of the control plane. `lateen install` names them lateen-REVISION. */}}
{{- define "lateen.isFurtherRevision" -}}
{{- $isNamed := or (ne (include "lateen.revision" .) "default") (eq .Release.Name "lateen-default") }}
{{- if and $isNamed (not .Values.agent.enabled) (not .Values.proxy.enabled) }}true{{ end }}
{{- end }}

{{/* Whether this release's control plane has an injector. A revision can be held at an image from before there was one. */}}
{{- define "lateen.injects" -}}
{{- $enabled := toString (include "lateen.sidecar" . | fromJson).enabled }}
{{- if not .Values.control.enabled }}
{{- else if eq $enabled "true" }}true
{{- else if eq $enabled "auto" }}
{{- $tag := .Values.image.tag }}
{{- $isOld := and (regexMatch "^[0-9]+\\.[0-9]+\\.[0-9]+$" $tag) (ne $tag .Chart.AppVersion) (semverCompare "<=0.1.0" $tag) }}
{{- if not (or $isOld .Values.proxy.controlAddress) }}true{{ end }}
{{- end }}
{{- end }}

{{/* The revision that answers for istio-injection=enabled, if this release says so: the one that the proxies use. */}}
{{- define "lateen.defaultInjector" -}}
{{- $own := include "lateen.revision" . }}{{ $active := .Values.proxy.revision | default $own }}
{{- $sidecar := include "lateen.sidecar" . | fromJson }}
{{- $wish := toString $sidecar.defaultInjector }}
{{- if or (eq $wish "true") (and (ne $wish "false") (not (include "lateen.isFurtherRevision" .))) }}
{{- if eq $active $own }}
{{- if include "lateen.injects" . }}{{ $own }}{{ end }}
{{- else if ne (toString $sidecar.enabled) "false" }}{{ $active }}
{{- end }}
{{- end }}
{{- end }}

{{/* JSON, as docs/reference/injection.md describes it; nothing if there is no injector. */}}
{{- define "lateen.injectorSettings" -}}
{{- if include "lateen.injects" . }}
{{- $sidecar := .Values.sidecar }}
{{- if and $sidecar.dnsCapture $sidecar.onDemand }}
{{- fail "sidecar.dnsCapture and sidecar.onDemand exclude each other: a proxy that fetches on demand does not know every name" }}
{{- end }}
{{- $control := printf "%s.%s.svc:15012" (include "lateen.control" .) .Release.Namespace }}
{{- $env := dict
    "XDS_ADDRESS" $control
    "CA_ADDRESS" (.Values.proxy.caAddress | default $control)
    "ISTIO_META_CLUSTER_ID" .Values.clusterName
    "CLUSTER_DOMAIN" .Values.clusterDomain
    "IPV6_ENABLED" .Values.agent.ipv6
    "RUST_LOG" .Values.log.level
    "ISTIO_META_DNS_CAPTURE" ($sidecar.dnsCapture | default false)
    "XDS_ON_DEMAND" ($sidecar.onDemand | default false) }}
{{- with (.Values.monitoring | default dict).dropLabels }}{{ $_ := set $env "LATEEN_DROP_LABELS" (join "," .) }}{{ end }}
{{- if .Values.log.json }}{{ $_ := set $env "LOG_FORMAT" "json" }}{{ end }}
{{- range $name, $value := $sidecar.env }}{{ $_ := set $env $name $value }}{{ end }}
{{- $capture := $sidecar.capture | default "auto" }}
{{- if eq $capture "auto" }}
{{- $capture = or .Values.agent.enabled (eq (include "lateen.isFurtherRevision" .) "true") | ternary "cni" "init" }}
{{- end }}
{{- $settings := merge (pick $sidecar "policy" "neverInjectSelector" "alwaysInjectSelector" "rewriteProbes" "annotations") (dict
    "image" ($sidecar.image | default (include "lateen.image" (list . "control") | fromYaml).image)
    "imagePullPolicy" .Values.image.pullPolicy
    "imagePullSecrets" .Values.image.pullSecrets
    "revision" (include "lateen.revision" .)
    "capture" $capture
    "native" (get (dict "true" "always" "false" "never") (toString $sidecar.native) | default "auto")
    "mergeMetrics" (dig "enablePrometheusMerge" true .Values.meshConfig)
    "resources" ($sidecar.resources | default dict)
    "env" $env
    "proxyConfig" (dig "defaultConfig" dict .Values.meshConfig)
    "rootConfigMap" .Values.rootConfigMap
    "openshift" (eq .Values.platform "openshift")) }}
{{- with (.Values.proxy.revocationList | default dict).configMap }}
{{- $_ := set $settings "revocationList" (dict "configMap" . "key" ($.Values.proxy.revocationList.key | default "ca-crl.pem")) }}
{{- end }}
{{- if eq (include "lateen.cni" . | fromYaml).mode "multus" }}{{ $_ := set $settings "multusNetwork" "default/lateen-cni" }}{{ end }}
{{- toJson $settings }}
{{- end }}
{{- end }}
