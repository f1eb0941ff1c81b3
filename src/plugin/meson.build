plugin_sources = files('agent_client.c', 'call.c', 'node_commands.c', 'result.c')
plugin_main = files('main.c')
library_sources += plugin_sources
