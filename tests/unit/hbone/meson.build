programs = ['frames', 'nghttp2', 'revocations', 'tls']
support = files('rig.c')
