library_sources += files(
  'credentials.c',
  'h2/control.c',
  'h2/headers.c',
  'h2/receive.c',
  'h2/session.c',
  'revocations.c',
  'saved.c',
  'tls/aead.c',
  'tls/aead_openssl.c',
  'tls/handshake.c',
  'tls/records.c',
)
if gcrypt.found()
  library_sources += files('tls/aead_gcrypt.c')
endif
