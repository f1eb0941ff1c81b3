programs = [
  'grpc',
  'http2',
  'http_response',
  'http_server',
  'loop',
  'netlink',
  'netns',
  'nft',
  'unix_socket',
  'websocket',
  'x509',
]
support = files('support.c')
