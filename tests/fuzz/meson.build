foreach target : [
  'admission',
  'api_body',
  'cni',
  'credentials',
  'dns',
  'forward',
  'grpc',
  'h2',
  'handover',
  'headers',
  'http1',
  'http2',
  'injection',
  'kubeconfig',
  'manifest',
  'packets',
  'records',
  'revocations',
  'texts',
  'xds_resource',
  'xds_response',
  'xds_server',
  'zds_client',
  'zds_server',
]
  if get_option('fuzz')
    executable(target, target + '.c', 'fuzz.c', dependencies: lateen, link_args: '-fsanitize=fuzzer')
  else
    replay = executable(target, target + '.c', 'fuzz.c', 'replay.c', dependencies: lateen)
    test('corpus-' + target, replay, args: meson.current_source_dir() / 'corpus' / target, suite: 'fuzz', timeout: 120)
  endif
endforeach
