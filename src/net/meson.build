subdir('kernel')

library_sources += files(
  'blob.c',
  'http_server.c',
  'listener.c',
  'loop.c',
  'resolver.c',
  'tls.c',
  'x509.c',
)
