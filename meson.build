project(
  'lateen',
  'c',
  version: '0.2.1',
  license: 'Apache-2.0',
  meson_version: '>= 1.0',
  default_options: ['c_std=gnu17', 'warning_level=2', 'werror=true', 'buildtype=debugoptimized', 'b_pie=true'],
)

cc = meson.get_compiler('c')
sanitized = get_option('b_sanitize') != 'none'

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DLATEEN_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-Wformat=2',
    '-Wimplicit-fallthrough',
    '-Wmissing-prototypes',
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wvla',
    '-Wwrite-strings',
    '-ffunction-sections',
    '-fdata-sections',
  ),
  language: 'c',
)
add_project_link_arguments('-Wl,--gc-sections', language: 'c')

if sanitized
  add_project_arguments('-fno-sanitize-recover=all', language: 'c')
else
  hardening = cc.get_supported_arguments(
    '-fstack-protector-strong',
    '-fstack-clash-protection',
    '-fcf-protection=full',
    '-mbranch-protection=standard',
  )
  # Earlier GCCs zero a struct's data in place of the padding that follows an array of structs (GCC bug 115527).
  if cc.get_id() != 'gcc' or cc.version().version_compare('>= 14.2')
    hardening += cc.get_supported_arguments('-ftrivial-auto-var-init=zero')
  endif
  if get_option('optimization') not in ['0', 'plain']
    hardening += ['-U_FORTIFY_SOURCE', '-D_FORTIFY_SOURCE=3']
  endif
  add_project_arguments(hardening, language: 'c')
  add_project_link_arguments('-Wl,-z,relro', '-Wl,-z,now', '-Wl,-z,noexecstack', language: 'c')
endif

threads = dependency('threads')
# Even with -Dprefer_static, as for the image, some stay shared: those under the LGPL, and those that nft needs anyway.
gcrypt = dependency('libgcrypt', version: '>= 1.10', required: get_option('libgcrypt'), static: false)
if gcrypt.found()
  gcrypt = declare_dependency(dependencies: gcrypt, compile_args: '-DLATEEN_HAVE_GCRYPT')
endif
libraries = [
  dependency('jansson', static: false),
  dependency('libcap'),
  dependency('libevent'),
  dependency('libevent_openssl'),
  dependency('libmnl', static: false),
  dependency('libnghttp2'),
  dependency('libprotobuf-c'),
  dependency('openssl', version: '>= 3.0'),
  dependency('yaml-0.1'),
  gcrypt,
  threads,
]

includes = include_directories('.', 'src')
library_sources = []

subdir('proto')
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
  subdir('src' / folder)
endforeach

lateen = declare_dependency(
  link_with: static_library(
    'lateen',
    library_sources,
    generated_sources,
    generated_headers,
    include_directories: includes,
    dependencies: libraries,
  ),
  sources: generated_headers,
  include_directories: includes,
  dependencies: libraries,
)

layout = meson.current_source_dir() / 'deploy/image/layout.ld'

# A crash report names the build by its ID, and takes its unwinder from libgcc.
program = executable(
  'lateen',
  cli_main,
  dependencies: lateen.as_link_whole(), # Or a name that two files define would silently mean just one of them.
  link_args: ['-Wl,--build-id', '-static-libgcc'] + (get_option('prefer_static') ? ['-Wl,-T,' + layout] : []),
  link_depends: layout,
  install: true,
)

# The plugin runs on the host, whatever its C library, so it is static. The sanitizers need dynamic linking.
executable(
  'lateen-cni',
  plugin_main,
  plugin_sources,
  bare_kernel_sources,
  base_sources,
  include_directories: includes,
  dependencies: [dependency('jansson', static: not sanitized), threads],
  link_args: sanitized ? [] : ['-static'],
  pie: sanitized,
  install: true,
)

subdir('bench')
subdir('deploy')

if get_option('tests')
  subdir('tests/unit')
endif
executable('store-driver', 'tests/e2e/store_driver.c', dependencies: lateen, build_by_default: get_option('tests'))
executable('store-tool', 'tests/e2e/store_tool.c', dependencies: lateen, build_by_default: get_option('tests'))
shared_module(
  'clock-step',
  'tests/e2e/clock_step.c',
  override_options: ['b_sanitize=none'],
  build_by_default: get_option('tests'),
)
if get_option('tests') or get_option('fuzz')
  subdir('tests/fuzz')
endif
