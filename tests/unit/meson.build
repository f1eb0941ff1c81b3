cmocka = dependency('cmocka')

# The tree mirrors src/. Each folder lists its test programs in `programs`, and files that they share in `support`.
foreach folder : [
  'base',
  'net',
  'hbone',
  'mesh',
  'kube',
  'translate',
  'control',
  'proxy',
  'agent',
  'plugin',
  'sandbox',
  'cli',
]
  programs = []
  support = []
  subdir(folder)
  helpers = []
  if support.length() > 0
    helpers = static_library(folder + '-support', support, dependencies: [lateen, cmocka])
  endif
  foreach program : programs
    name = '@0@-@1@'.format(folder, program.underscorify())
    source = folder / 'test_@0@.c'.format(program)
    test(name, executable(name, source, link_with: helpers, dependencies: [lateen, cmocka]), suite: folder, timeout: 120)
  endforeach
endforeach
