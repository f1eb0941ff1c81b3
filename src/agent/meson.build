library_sources += files(
  'agent.c',
  'capture/probes.c',
  'capture/rules.c',
  'capture/writer.c',
  'packet_listener.c',
  'plugin_server.c',
  'pods/network.c',
  'pods/pod.c',
  'pods/reconciler.c',
  'pods/steps.c',
  'settings.c',
  'zds_server.c',
)
