programs = ['grpc', 'http2', 'http_server', 'loop', 'netlink', 'netns', 'nft', 'unix_socket', 'x509']
support = files('support.c')
