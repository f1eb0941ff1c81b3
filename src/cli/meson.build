subdir('sandbox')

cli_main = files('main.c')
library_sources += files(
  'agent.c',
  'command.c',
  'control.c',
  'get.c',
  'proxy.c',
  'version.c',
  'why.c',
)
