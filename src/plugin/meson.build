plugin_sources = files()
plugin_main = files('main.c')
library_sources += plugin_sources
