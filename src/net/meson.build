subdir('kernel')

library_sources += files(
  'blob.c',
  'grpc/call.c',
  'grpc/client.c',
  'grpc/server.c',
  'http2/budget.c',
  'http2/client.c',
  'http2/connection.c',
  'http2/server.c',
  'http2/session.c',
  'http2/stream.c',
  'http_proxy.c',
  'http_server.c',
  'listener.c',
  'loop.c',
  'resolver.c',
  'tls.c',
  'tls_socket.c',
  'x509.c',
)
