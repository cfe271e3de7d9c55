project('fp8conv', 'c',
  version: '1.0.0',
  meson_version: '>= 0.61',
  default_options: ['c_std=c11', 'buildtype=release', 'warning_level=2'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-D_FILE_OFFSET_BITS=64',
  '-DFP8_VERSION="@0@"'.format(meson.project_version()),
  # A fused multiply-add rounds differently, and every back end must write the same bytes.
  '-ffp-contract=off',
  '-fvisibility=hidden',
  cc.get_supported_arguments('-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wvla',
    '-Wno-format-truncation'),
  language: 'c',
)

includes = include_directories('.', 'include', 'src')
math = cc.find_library('m', required: false)
threads = dependency('threads')
dl = cc.find_library('dl', required: false)
cjson = dependency('libcjson')
zlib = dependency('zlib')
# The library itself is loaded when an input lies on the Hub.
curl_headers = dependency('libcurl').partial_dependency(compile_args: true, includes: true)

for_python = get_option('python')
this_machine = get_option('this_machine')
machine = meson.project_source_root() / 'scripts/lib/machine.sh'
if this_machine
  # The portable kernels keep the executable working elsewhere; the tests compare with scalar.
  widest = run_command(machine, 'cpu', check: true).stdout().strip()
  wanted_cpus = widest == 'portable' ? [widest] : [widest, 'portable']
  wanted_cpus += get_option('tests').disabled() ? [] : ['scalar']
endif

subdir('kernels')
subdir('src')

if for_python
  subdir('src/python')
  subdir_done()
endif

fp8conv = executable('fp8conv', cli_sources, dependencies: core, install: true)
install_headers('include/fp8conv/fp8conv.h', subdir: 'fp8conv')
install_man('man/fp8conv.1', 'man/fp8conv-calibrate.1')
import('pkgconfig').generate(public_library, name: 'fp8conv',
  description: 'Quantizes model weights to FP8 and other small floats, and back')

subdir('data')
subdir('tests')

no_gpu = 'none; -Dcuda=enabled builds them, with nvcc'
summary('GPU kernels', archs.length() > 0 ? ' '.join(archs) : no_gpu)
