{{- if include "lateen.hasGateway" . }}
{{- $gateway := .Values.gateway }}
{{- $network := required "gateway.enabled needs the value network, which must equal the label topology.istio.io/network of this namespace" .Values.network }}
{{- $env := include "lateen.proxyVariables" . | fromYaml }}
{{- $_ := set $env "TERMINATION_GRACE_PERIOD_SECONDS" (sub $gateway.terminationGracePeriodSeconds 5) }}
# It has no rights in the API. Its token is only for the control plane.
apiVersion: v1
kind: ServiceAccount
{{ include "lateen.metadata" (list . "gateway" "lateen-gateway") }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
{{ include "lateen.metadata" (list . "gateway" "lateen-gateway") }}
spec:
  replicas: {{ $gateway.replicas }}
  selector:
    matchLabels: {{- include "lateen.selector" (list . "gateway") | nindent 6 }}
  strategy:
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}
  template:
    {{- include "lateen.podMetadata" (list . "gateway" dict 15020) | nindent 4 }}
    spec:
      serviceAccountName: lateen-gateway
      terminationGracePeriodSeconds: {{ $gateway.terminationGracePeriodSeconds }}
      {{- include "lateen.placement" (list . "gateway" list) | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "lateen.selector" (list . "gateway") | nindent 14 }}
      containers:
        - name: istio-proxy
          {{- include "lateen.image" (list . (empty $gateway.image | ternary "proxy" "gateway")) | nindent 10 }}
          args: {{- concat (list "proxy" "gateway") ($gateway.extraArgs | default list) | toYaml | nindent 12 }}
          {{- include "lateen.proxyEnv" (list . "gateway" $env) | nindent 10 }}
          ports:
            - {name: hbone, containerPort: 15008, protocol: TCP}
            - {name: metrics, containerPort: 15020, protocol: TCP}
            - {name: health, containerPort: 15021, protocol: TCP}
          readinessProbe:
            httpGet: {path: /healthz/ready, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          # The load balancer sends it new tunnels for a moment longer.
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          resources: {{- toYaml ($gateway.resources | default dict) | nindent 12 }}
          {{- include "lateen.unprivileged" . | nindent 10 }}
          volumeMounts:
            {{- include "lateen.proxyMounts" (list . "gateway") | nindent 12 }}
      volumes:
        {{- include "lateen.proxyVolumes" (list . "gateway") | nindent 8 }}
---
apiVersion: v1
kind: Service
{{ include "lateen.metadata" (list . "gateway" "lateen-gateway") }}
  annotations: {{- toYaml ($gateway.service.annotations | default dict) | nindent 4 }}
spec:
  type: {{ $gateway.service.type }}
  {{- with $gateway.service.externalIPs }}
  externalIPs: {{ toJson . }}
  {{- end }}
  selector: {{- include "lateen.selector" (list . "gateway") | nindent 4 }}
  ports:
    - {name: hbone, port: 15008, targetPort: 15008, protocol: TCP}
---
# The control plane copies the Service's address to its status, where the other clusters read it.
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
{{ include "lateen.metadata" (list . "gateway" "lateen-gateway") }}
    topology.istio.io/network: {{ quote $network }}
  annotations:
    gateway.istio.io/service-account: lateen-gateway
spec:
  gatewayClassName: istio-east-west
  listeners:
    - name: mesh
      port: 15008
      protocol: HBONE
      tls:
        mode: Terminate
        options: {gateway.istio.io/tls-terminate-mode: ISTIO_MUTUAL}
{{- end }}
