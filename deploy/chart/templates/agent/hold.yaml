{{- $agent := .Values.agent }}
{{- $cni := include "lateen.cni" . | fromYaml }}
{{- if and $agent.enabled $agent.holdLabel (ne $cni.mode "multus") }}
{{- $env := dict "EXCLUDE_NAMESPACES" (include "lateen.excludedNamespaces" .) }}
{{- with $cni.confName }}{{ $_ := set $env "CNI_CONF_NAME" . }}{{ end }}
{{- /* It goes where its label is, whichever agent that node has. */}}
{{- $hold := merge (pick $agent "image" "env" "tolerations" "priorityClassName") (dict "nodeSelector" (dict $agent.holdLabel "true")) }}
{{- $root := dict "Chart" .Chart "Release" .Release "Values" (dict "image" .Values.image "hold" $hold) }}
apiVersion: v1
kind: ServiceAccount
{{ include "lateen.metadata" (list . "hold" "lateen-hold") }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: DaemonSet
{{ include "lateen.metadata" (list . "hold" "lateen-hold") }}
spec:
  selector:
    matchLabels: {{- include "lateen.selector" (list . "hold") | nindent 6 }}
  # A pod that ends lifts its node's hold, so an upgrade leaves them alone.
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels:
        {{- include "lateen.labels" (list . "hold") | nindent 8 }}
        istio.io/dataplane-mode: none
        sidecar.istio.io/inject: "false"
    spec:
      serviceAccountName: lateen-hold
      {{- include "lateen.placement" (list $root "hold" list) | nindent 6 }}
      containers:
        - name: hold-pods
          {{- include "lateen.image" (list $root "hold") | nindent 10 }}
          args:
            - hold-pods
            - --cni-bin-dir=/host/opt/cni/bin
            - --cni-conf-dir=/host/etc/cni/net.d
            {{- if .Values.log.json }}
            - --log-json
            {{- end }}
          {{- include "lateen.env" (list $root "hold" $env dict) | nindent 10 }}
          readinessProbe:
            httpGet: {path: /readyz, port: 8000}
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 16Mi}
          securityContext:
            {{- include "lateen.confinedRoot" . | nindent 12 }}
            capabilities: {drop: [ALL], add: [DAC_OVERRIDE]}
          volumeMounts:
            - {name: cni-bin, mountPath: /host/opt/cni/bin}
            - {name: cni-conf, mountPath: /host/etc/cni/net.d}
      volumes:
        - name: cni-bin
          hostPath: {path: {{ quote $cni.binDir }}, type: Directory}
        - name: cni-conf
          hostPath: {path: {{ quote $cni.confDir }}, type: Directory}
{{- end }}
