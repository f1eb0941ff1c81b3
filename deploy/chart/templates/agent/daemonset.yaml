{{- if .Values.agent.enabled }}
{{- $agent := .Values.agent }}
{{- $cni := include "lateen.cni" . | fromYaml }}
{{- $env := dict
    "EXCLUDE_NAMESPACES" (include "lateen.excludedNamespaces" .)
    "AMBIENT_DNS_CAPTURE" $agent.dnsCapture
    "AMBIENT_IPV6" $agent.ipv6
    "CHAINED_CNI_PLUGIN" (ne $cni.mode "multus")
    "ISTIO_OWNED_CNI_CONFIG" (eq $cni.mode "own") }}
{{- $repair := $agent.repair | default "repair" }}
{{- if ne $repair "off" }}{{ $_ := set $env (printf "REPAIR_%s_PODS" (upper $repair)) true }}{{ end }}
{{- with $agent.enablementSelectors }}{{ $_ := set $env "AMBIENT_ENABLEMENT_SELECTOR" . }}{{ end }}
{{- if eq $cni.mode "multus" }}{{ $_ := set $env "CNI_CONF_NAME" "lateen-cni.conf" }}{{ end }}
{{- with $cni.confName }}{{ $_ := set $env "CNI_CONF_NAME" . }}{{ end }}
apiVersion: apps/v1
kind: DaemonSet
{{ include "lateen.metadata" (list . "agent" "lateen-agent") }}
spec:
  selector:
    matchLabels: {{- include "lateen.selector" (list . "agent") | nindent 6 }}
  # Two agents must never run on one node, so the old one goes first.
  updateStrategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ $agent.maxUnavailable }}}
  template:
    {{- /* Either control plane takes the start-up taint from a node whose pod with this label is ready. */}}
    {{- include "lateen.podMetadata" (list . "agent" (dict "k8s-app" "istio-cni-node") $agent.metricsPort) | nindent 4 }}
    spec:
      serviceAccountName: lateen-agent
      # So it never waits for its own plugin.
      hostNetwork: true
      terminationGracePeriodSeconds: 30
      {{- include "lateen.placement" (list . "agent" list) | nindent 6 }}
      containers:
        - name: agent
          {{- include "lateen.image" (list . "agent") | nindent 10 }}
          args:
            - agent
            - --install
            - --host-root=/host
            - --daemonset=lateen-agent
            - --kubelet-uid={{ int64 $agent.kubeletUid }}
            - --health-address=:{{ $agent.healthPort }}
            - --metrics-address=:{{ $agent.metricsPort }}
            {{- include "lateen.lastArgs" (list . "agent") | nindent 12 }}
          {{- include "lateen.env" (list . "agent" $env (dict "NODE_NAME" "spec.nodeName")) | nindent 10 }}
          ports:
            - {name: health, containerPort: {{ $agent.healthPort }}, hostPort: {{ $agent.healthPort }}, protocol: TCP}
            - {name: metrics, containerPort: {{ $agent.metricsPort }}, hostPort: {{ $agent.metricsPort }}, protocol: TCP}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 10
            failureThreshold: 6
          resources: {{- toYaml ($agent.resources | default dict) | nindent 12 }}
          # docs/reference/chart.md has the reason for each capability and host path.
          securityContext:
            {{- include "lateen.confinedRoot" . | nindent 12 }}
            runAsGroup: 0
            appArmorProfile: {type: Unconfined}
            capabilities: {drop: [ALL], add: [DAC_OVERRIDE, NET_ADMIN, SYS_ADMIN, SYS_PTRACE]}
          volumeMounts:
            - {name: cni-bin, mountPath: /host/opt/cni/bin}
            - {name: cni-conf, mountPath: /host/etc/cni/net.d}
            - {name: proc, mountPath: /host/proc, readOnly: true}
            - {name: netns, mountPath: {{ print "/host" $cni.netnsDir | quote }}, mountPropagation: HostToContainer}
            - {name: run, mountPath: /var/run/istio-cni}
            - {name: zds, mountPath: /var/run/ztunnel}
            {{- with $agent.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        # Not created if missing: a plugin that the runtime cannot find would keep every pod from starting.
        - name: cni-bin
          hostPath: {path: {{ quote $cni.binDir }}, type: Directory}
        - name: cni-conf
          hostPath: {path: {{ quote $cni.confDir }}, type: DirectoryOrCreate}
        - name: proc
          hostPath: {path: /proc, type: Directory}
        - name: netns
          hostPath: {path: {{ quote $cni.netnsDir }}, type: DirectoryOrCreate}
        - name: run
          hostPath: {path: /var/run/istio-cni, type: DirectoryOrCreate}
        - name: zds
          hostPath: {path: /var/run/ztunnel, type: DirectoryOrCreate}
        {{- with $agent.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- if eq $cni.mode "multus" }}
---
# With no config of its own, Multus looks for the file whose network has this name.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
{{ include "lateen.clusterMetadata" (list . "agent" "lateen-cni") }}
  namespace: default
{{- end }}
{{- end }}
