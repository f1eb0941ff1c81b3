programs = ['frames', 'nghttp2', 'revocations', 'saved', 'tls']
support = files('rig.c')
