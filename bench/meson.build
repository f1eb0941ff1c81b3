load_sources = files('load/ask.c', 'load/main.c', 'load/serve.c', 'load/shared.c', 'load/stream.c')
executable('lateen-load', load_sources, dependencies: lateen, build_by_default: get_option('tests'))
executable('lateen-relay', 'relay.c', dependencies: lateen, build_by_default: get_option('tests'))
executable('lateen-subscribers', 'scale/subscribers.c', dependencies: lateen, build_by_default: get_option('tests'))
