groups:
  - name: lateen
    rules:
      - alert: LateenControlPlaneDown
        expr: absent(lateen_control_leader) and on () max(lateen_xds_connected) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No replica of the control plane is being scraped, and no proxy reaches one."
          runbook_url: docs/troubleshooting.md#the-control-plane-is-down
      - alert: LateenProxyDisconnected
        expr: lateen_xds_connected == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The proxy {{ $labels.instance }} has no control plane, so it hears of no change."
          runbook_url: docs/troubleshooting.md#a-proxy-is-disconnected
      - alert: LateenProxyRejectsConfiguration
        expr: increase(lateen_xds_rejected_resources_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The proxy {{ $labels.instance }} cannot read a part of its configuration."
          runbook_url: docs/troubleshooting.md#a-proxy-rejects-its-configuration
      - alert: LateenCertificateMissing
        expr: lateen_certificates_missing > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Some pods of the proxy {{ $labels.instance }} have no certificate."
          runbook_url: docs/troubleshooting.md#a-certificate-is-missing-or-expiring
      - alert: LateenCertificateExpiring
        expr: min by (instance) (lateen_certificate_expiry_timestamp_seconds) - time() < 4 * 3600
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "A certificate of the proxy {{ $labels.instance }} expires within four hours, and has not been renewed."
          runbook_url: docs/troubleshooting.md#a-certificate-is-missing-or-expiring
      - alert: LateenCAExpiring
        expr: min({__name__=~"lateen_control_(ca|root)_expiry_timestamp_seconds"} > 0) - time() < 30 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The mesh's CA or a root expires within 30 days."
          runbook_url: docs/troubleshooting.md#the-ca-is-expiring-or-refused
      - alert: LateenCAUpdateRefused
        expr: max(lateen_control_ca_update_refused) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The stored CA is not the one in use."
          runbook_url: docs/troubleshooting.md#the-ca-is-expiring-or-refused
      - alert: LateenObjectsNotInForce
        expr: max(lateen_control_objects_not_in_force + lateen_control_mesh_config_refused) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A policy, a service or the mesh configuration is invalid, and not in force as written."
          runbook_url: docs/troubleshooting.md#an-object-is-not-in-force
      - alert: LateenAPIServerUnreachable
        expr: lateen_store_failing_watches > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot follow the API server."
          runbook_url: docs/troubleshooting.md#a-part-cannot-follow-the-api-server
      - alert: LateenPodsNotCaptured
        expr: lateen_agent_pods{state="enrolling"} > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Pods wait to join the mesh on the node of {{ $labels.instance }}."
          runbook_url: docs/troubleshooting.md#a-pod-is-not-captured
      - alert: LateenNodeUnguarded
        expr: istio_cni_install_ready == 0 or lateen_agent_glass_broken == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "New pods start outside the mesh on the node of {{ $labels.instance }}."
          runbook_url: docs/troubleshooting.md#a-node-is-unguarded
      - alert: LateenPodRanInPlaintext
        expr: increase(lateen_agent_events_total{reason=~"CapturedLate|RulesRestored"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A pod ran outside the mesh for a while on the node of {{ $labels.instance }}."
          runbook_url: docs/troubleshooting.md#a-node-is-unguarded
      - alert: LateenTunnelsFailing
        expr: sum by (instance, reason) (rate(lateen_tunnel_failures_total{reason=~"unreachable|handshake"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Tunnels of the proxy {{ $labels.instance }} keep failing: {{ $labels.reason }}."
          runbook_url: docs/troubleshooting.md#tunnels-fail
      - alert: LateenLimitReached
        expr: increase(lateen_limit_refusals_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The proxy {{ $labels.instance }} has refused traffic at its limit {{ $labels.limit }}."
          runbook_url: docs/troubleshooting.md#a-limit-is-reached
