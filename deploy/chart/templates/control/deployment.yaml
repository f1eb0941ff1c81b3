{{- if .Values.control.enabled }}
{{- $control := .Values.control }}
{{- $name := include "lateen.control" . }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $usualAccounts := list (printf "%s/lateen-proxy" .Release.Namespace) (printf "%s/ztunnel" .Release.Namespace) }}
{{- $env := dict
    "REVISION" (include "lateen.revision" .)
    "CLUSTER_ID" .Values.clusterName
    "CA_TRUSTED_NODE_ACCOUNTS" ($control.trustedNodeAccounts | default $usualAccounts | join ",")
    "PILOT_CA_CERT_CONFIGMAP" .Values.rootConfigMap
    "ISTIOD_CUSTOM_HOST" (concat (list $host (printf "%s.%s" $host .Values.clusterDomain)) $control.extraHosts | join ",")
    "PILOT_ENABLE_NODE_UNTAINT_CONTROLLERS" $control.untaint.enabled
    "PILOT_NODE_UNTAINT_CONTROLLERS_TAINT_NAME" $control.untaint.taint }}
{{- if include "lateen.isMultiCluster" . }}{{ $_ := set $env "AMBIENT_ENABLE_MULTI_NETWORK" true }}{{ end }}
{{- $injector := include "lateen.injectorSettings" . }}
{{- /* In a variable, so that a change rolls the replicas. The kubelet halves each $$. */}}
{{- with $injector }}{{ $_ := set $env "LATEEN_INJECTOR" (replace "$" "$$" .) }}{{ end }}
apiVersion: apps/v1
kind: Deployment
{{ include "lateen.metadata" (list . "control" $name) }}
spec:
  replicas: {{ $control.replicas }}
  selector:
    matchLabels: {{- include "lateen.selector" (list . "control") | nindent 6 }}
  strategy:
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}
  template:
    {{- /* Never istio=pilot, by which istiod's Service would select these pods. */}}
    {{- include "lateen.podMetadata" (list . "control" (dict "app" "istiod") 15014) | nindent 4 }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "lateen.placement" (list . "control" (list (dict "key" $control.untaint.taint "operator" "Exists"))) | nindent 6 }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "lateen.selector" (list $ "control") | nindent 14 }}
        {{- end }}
      containers:
        - name: discovery
          {{- include "lateen.image" (list . "control") | nindent 10 }}
          args:
            - control
            - --domain={{ .Values.clusterDomain }}
            - --mesh-config-map={{ include "lateen.meshConfigMap" . }}
            {{- if $control.webhook.enabled }}
            - --webhook-config={{ include "lateen.validator" . }}
            {{- end }}
            {{- include "lateen.lastArgs" (list . "control") | nindent 12 }}
          {{- include "lateen.env" (list . "control" $env dict) | nindent 10 }}
          ports:
            - {name: grpc, containerPort: 15012, protocol: TCP}
            - {name: metrics, containerPort: 15014, protocol: TCP}
            - {name: webhook, containerPort: 15017, protocol: TCP}
            - {name: health, containerPort: 8080, protocol: TCP}
          readinessProbe:
            httpGet: {path: /ready, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /version, port: health}
            timeoutSeconds: 10
            failureThreshold: 6
          # Calls keep coming until every kube-proxy has heard that this pod is going.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          resources: {{- toYaml ($control.resources | default dict) | nindent 12 }}
          {{- include "lateen.unprivileged" . | nindent 10 }}
          {{- with $control.volumeMounts }}
          volumeMounts: {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with $control.volumes }}
      volumes: {{- toYaml . | nindent 8 }}
      {{- end }}
---
apiVersion: v1
kind: Service
{{ include "lateen.metadata" (list . "control" $name) }}
spec:
  selector: {{- include "lateen.selector" (list . "control") | nindent 4 }}
  ports:
    - {name: https-grpc, port: 15012, targetPort: grpc, protocol: TCP}
    - {name: http-monitoring, port: 15014, targetPort: metrics, protocol: TCP}
    - {name: https-webhook, port: 443, targetPort: webhook, protocol: TCP}
---
apiVersion: v1
kind: ConfigMap
{{ include "lateen.metadata" (list . "control" (include "lateen.meshConfigMap" .)) }}
data:
  mesh: | {{- include "lateen.meshConfig" . | nindent 4 }}
  # For the command line.
  clusterName: {{ quote .Values.clusterName }}
  clusterDomain: {{ quote .Values.clusterDomain }}
  {{- if include "lateen.isMultiCluster" . }}
  multiCluster: "true"
  {{- end }}
  {{- with $injector }}
  injector: {{ quote . }}
  {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "lateen.metadata" (list . "control" $name) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "lateen.selector" (list . "control") | nindent 6 }}
{{- end }}
