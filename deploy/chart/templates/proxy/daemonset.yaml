{{- if .Values.proxy.enabled }}
{{- $proxy := .Values.proxy }}
{{- $env := include "lateen.proxyVariables" . | fromYaml }}
{{- $_ := set $env "TERMINATION_GRACE_PERIOD_SECONDS" $proxy.terminationGracePeriodSeconds }}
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
    istio.io/rev: {{ include "lateen.proxyRevision" . | quote }}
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
          {{- include "lateen.proxyEnv" (list . "proxy" $env) | nindent 10 }}
          ports:
            - {name: metrics, containerPort: 15020, protocol: TCP}
            - {name: health, containerPort: 15021, protocol: TCP}
          # No liveness probe: a restart by mistake would end every connection on the node.
          readinessProbe:
            httpGet: {path: /healthz/serving, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{- toYaml ($proxy.resources | default dict) | nindent 12 }}
          # docs/reference/chart.md has the reason for each capability and host path.
          securityContext:
            {{- include "lateen.confinedRoot" . | nindent 12 }}
            runAsGroup: 1337
            capabilities: {drop: [ALL], add: [NET_ADMIN, NET_RAW, SYS_ADMIN]}
          volumeMounts:
            - {name: zds, mountPath: /var/run/ztunnel}
            {{- include "lateen.proxyMounts" (list . "proxy") | nindent 12 }}
      volumes:
        - name: zds
          hostPath: {path: /var/run/ztunnel, type: DirectoryOrCreate}
        {{- include "lateen.proxyVolumes" (list . "proxy") | nindent 8 }}
{{- end }}
