subdir('inspect')
subdir('sandbox')

cli_main = files('main.c')
library_sources += files(
  'agent.c',
  'command.c',
  'control.c',
  'harden.c',
  'hold_pods.c',
  'manifests.c',
  'proxy.c',
  'retire_agents.c',
  'table.c',
  'version.c',
)
