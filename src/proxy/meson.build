subdir('path')

library_sources += files(
  'admin/admin.c',
  'admin/config_dump.c',
  'dns/conntrack.c',
  'dns/dns_proxy.c',
  'dns/pod.c',
  'dns/stats.c',
  'dns/tcp.c',
  'dns/udp.c',
  'feeds/certificate.c',
  'feeds/channel.c',
  'feeds/identities.c',
  'feeds/xds_client.c',
  'feeds/xds_push.c',
  'feeds/xds_update.c',
  'feeds/zds_client.c',
  'pods.c',
  'proxy.c',
  'settings/control_plane.c',
  'settings/settings.c',
  'settings/workers.c',
)
