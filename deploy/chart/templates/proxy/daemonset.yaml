{{- if .Values.proxy.enabled }}
{{- $proxy := .Values.proxy }}
{{- $revision := $proxy.revision | default (include "lateen.revision" .) }}
{{- $service := include "lateen.control" (dict "Values" (dict "revision" $revision)) }}
{{- $control := $proxy.controlAddress | default (printf "%s.%s.svc:15012" $service .Release.Namespace) }}
{{- $env := dict
    "XDS_ADDRESS" $control
    "CA_ADDRESS" ($proxy.caAddress | default $control)
    "ISTIO_META_CLUSTER_ID" .Values.clusterName
    "CLUSTER_DOMAIN" .Values.clusterDomain
    "IPV6_ENABLED" .Values.agent.ipv6
    "RUST_LOG" .Values.log.level
    "TERMINATION_GRACE_PERIOD_SECONDS" $proxy.terminationGracePeriodSeconds }}
{{- $revocations := $proxy.revocationList | default dict }}
{{- if $revocations.configMap }}{{ $_ := set $env "CRL_PATH" "/var/run/secrets/revocations/ca-crl.pem" }}{{ end }}
{{- with (.Values.monitoring | default dict).dropLabels }}{{ $_ := set $env "LATEEN_DROP_LABELS" (join "," .) }}{{ end }}
{{- if .Values.log.json }}{{ $_ := set $env "LOG_FORMAT" "json" }}{{ end }}
{{- range $name, $value := dig "defaultConfig" "proxyMetadata" dict .Values.meshConfig }}{{ $_ := set $env $name $value }}{{ end }}
{{- $fields := dict "NODE_NAME" "spec.nodeName" "INSTANCE_IP" "status.podIP" "SERVICE_ACCOUNT" "spec.serviceAccountName" }}
# It has no rights in the API. Its token is only for the control plane.
apiVersion: v1
kind: ServiceAccount
{{ include "lateen.metadata" (list . "proxy" "lateen-proxy") }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: DaemonSet
{{ include "lateen.metadata" (list . "proxy" ($proxy.name | default "lateen-proxy")) }}
  annotations:
    istio.io/rev: {{ quote $revision }}
spec:
  selector:
    matchLabels: {{- include "lateen.selector" (list . "proxy") | nindent 6 }}
  # The new proxy listens in every pod before the old one stops.
  updateStrategy:
    rollingUpdate: {maxSurge: {{ $proxy.maxSurge }}, maxUnavailable: 0}
  template:
    {{- include "lateen.podMetadata" (list . "proxy" (dict "app" "ztunnel") 15020) | nindent 4 }}
    spec:
      serviceAccountName: lateen-proxy
      terminationGracePeriodSeconds: {{ $proxy.terminationGracePeriodSeconds }}
      {{- include "lateen.placement" (list . "proxy" list) | nindent 6 }}
      containers:
        - name: istio-proxy
          {{- include "lateen.image" (list . "proxy") | nindent 10 }}
          args: {{- concat (list "proxy" "ztunnel") ($proxy.extraArgs | default list) | toYaml | nindent 12 }}
          {{- include "lateen.env" (list . "proxy" $env $fields) | nindent 10 }}
          ports:
            - {name: metrics, containerPort: 15020, protocol: TCP}
            - {name: health, containerPort: 15021, protocol: TCP}
          # No liveness probe: a restart by mistake would end every connection on the node.
          readinessProbe:
            httpGet: {path: /healthz/serving, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{- toYaml ($proxy.resources | default dict) | nindent 12 }}
          # docs/install.md has the reason for each capability and host path.
          securityContext:
            {{- include "lateen.confinedRoot" . | nindent 12 }}
            runAsGroup: 1337
            capabilities: {drop: [ALL], add: [NET_ADMIN, NET_RAW, SYS_ADMIN]}
          volumeMounts:
            - {name: roots, mountPath: /var/run/secrets/istio, readOnly: true}
            - {name: token, mountPath: /var/run/secrets/tokens, readOnly: true}
            - {name: zds, mountPath: /var/run/ztunnel}
            {{- if $revocations.configMap }}
            - {name: revocations, mountPath: /var/run/secrets/revocations, readOnly: true}
            {{- end }}
            {{- with $proxy.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: roots
          configMap: {name: {{ quote .Values.rootConfigMap }}}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: istio-token, audience: istio-ca, expirationSeconds: 43200}
        - name: zds
          hostPath: {path: /var/run/ztunnel, type: DirectoryOrCreate}
        {{- with $revocations.configMap }}
        # Not optional: a mistyped name or key would revoke nothing, and say nothing.
        - name: revocations
          configMap:
            name: {{ quote . }}
            items: [{key: {{ $revocations.key | default "ca-crl.pem" | quote }}, path: ca-crl.pem}]
        {{- end }}
        {{- with $proxy.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
