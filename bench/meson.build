executable('lateen-load', 'load.c', dependencies: lateen, build_by_default: get_option('tests'))
executable('lateen-relay', 'relay.c', dependencies: lateen, build_by_default: get_option('tests'))
executable('lateen-subscribers', 'scale/subscribers.c', dependencies: lateen, build_by_default: get_option('tests'))
