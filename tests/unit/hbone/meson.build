programs = ['frames', 'nghttp2', 'tls']
support = files('rig.c')
