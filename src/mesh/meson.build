library_sources += files(
  'codec/address_decode.c',
  'codec/address_encode.c',
  'codec/authorization.c',
  'codec/fields.c',
  'dns_message.c',
  'index.c',
  'model.c',
  'policy.c',
  'struct_codec.c',
)
