# The wheel: the package, and in its _native folder the library, the executable and cJSON.
python = import('python').find_installation(pure: false)
native = python.get_install_dir() / 'fp8conv/_native'

install_subdir('fp8conv', install_dir: python.get_install_dir(),
  exclude_directories: ['__pycache__', 'calibrate/__pycache__'])

# Older versions of meson-python ignore install_rpath.
beside = '-Wl,-rpath,$ORIGIN'
# A name of its own, since LD_LIBRARY_PATH may lead to another libfp8conv.
wheel_library = shared_library('fp8conv-python', link_whole: core_library,
  dependencies: dependencies,
  link_args: beside, install: true, install_dir: native, install_rpath: '$ORIGIN')
# It shares the library's kernels, which are most of the wheel's size.
executable('fp8conv', cli_sources, include_directories: includes, link_with: wheel_library,
  link_args: beside, install: true, install_dir: native, install_rpath: '$ORIGIN')

# Distributions have no static cJSON, so the wheel carries theirs, with the notice that its licence
# asks for. zlib is wherever Python is.
cjson_library = cjson.get_variable('libdir') / 'libcjson.so.1'
if import('fs').exists(cjson_library)
  configure_file(input: cjson_library, output: 'libcjson.so.1',
    command: ['cp', '--dereference', '@INPUT@', '@OUTPUT@'], install_dir: native)
  configure_file(input: cjson.get_variable('includedir') / 'cjson/cJSON.h',
    output: 'libcjson.LICENSE', command: ['sed', '/^[*][/]/q', '@INPUT@'], capture: true,
    install_dir: native)
endif
