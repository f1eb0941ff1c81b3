# For each alert, its series over half an hour: while all is well, and while it must fire. The notation is promtool's.
# Zeros are written 0+0x30, since 0x30 is a hexadecimal number.
LateenControlPlaneDown:
  'lateen_control_leader{instance="c"}': [1x30, 1x5 _x25]
  'lateen_xds_connected{instance="p"}': [0+0x30, 1x5 0+0x25]
LateenProxyDisconnected:
  'lateen_xds_connected{instance="p"}': [1x27 0+0x3, 1x20 0+0x10]
LateenProxyRejectsConfiguration:
  'lateen_xds_rejected_resources_total{instance="p"}': [0+0x5 1x25, 0+0x25 1x5]
LateenCertificateMissing:
  'lateen_certificates_missing{instance="p"}': [0+0x27 1x3, 1x30]
LateenCertificateExpiring:
  'lateen_certificate_expiry_timestamp_seconds{instance="p", identity="a"}': [43200x30, 3600x30]
  'lateen_certificate_expiry_timestamp_seconds{instance="p", identity="b"}': [86400x30, 86400x30]
LateenCAExpiring:
  'lateen_control_ca_expiry_timestamp_seconds{instance="c"}': [9000000x30, 9000000x30]
  'lateen_control_ca_expiry_timestamp_seconds{instance="starting"}': [0+0x30, 0+0x30]
  'lateen_control_root_expiry_timestamp_seconds{instance="c"}': [9000000x30, 900000x30]
LateenCAUpdateRefused:
  'lateen_control_ca_update_refused{instance="c"}': [0+0x30, 1x30]
LateenObjectsNotInForce:
  'lateen_control_objects_not_in_force{instance="c"}': [0+0x30, 2x30]
  'lateen_control_mesh_config_refused{instance="c"}': [0+0x30, 0+0x30]
LateenAPIServerUnreachable:
  'lateen_store_failing_watches{instance="a"}': [0+0x28 3x2, 3x30]
LateenPodsNotCaptured:
  'lateen_agent_pods{instance="a", state="enrolling"}': [0+0x25 1x5, 1x30]
  'lateen_agent_pods{instance="a", state="enrolled"}': [9x30, 9x30]
LateenNodeUnguarded:
  'istio_cni_install_ready{instance="a"}': [1x30, 1x30]
  'lateen_agent_glass_broken{instance="a"}': [0+0x30, 1x30]
LateenPodRanInPlaintext:
  'lateen_agent_events_total{instance="a", reason="CapturedLate"}': [0+0x30, 0+0x25 1x5]
  'lateen_agent_events_total{instance="a", reason="GlassBroken"}': [0+1x30, 0+0x30]
LateenTunnelsFailing:
  'lateen_tunnel_failures_total{instance="p", reason="unreachable"}': [0+1x30, 0+60x30]
  'lateen_tunnel_failures_total{instance="p", reason="lost"}': [0+60x30, 0+0x30]
LateenLimitReached:
  'lateen_limit_refusals_total{instance="p", limit="pod_sockets"}': [4x30, 4x25 9x5]
