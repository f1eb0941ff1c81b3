protoc = find_program('protoc')
find_program('protoc-gen-c')

generated_sources = []
generated_headers = []
foreach schema : ['ca', 'handover', 'security', 'workload', 'xds', 'zds']
  generated = custom_target(
    schema,
    input: schema + '.proto',
    output: [schema + '.pb-c.c', schema + '.pb-c.h'],
    command: [protoc, '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@', '@INPUT@'],
  )
  generated_sources += generated[0]
  generated_headers += generated[1]
endforeach
