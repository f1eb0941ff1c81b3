programs = ['frames', 'nghttp2', 'revocations', 'saved', 'tls', 'wiping']
support = files('rig.c')
