# A folder for each of src's, but tests/kernels has the backend and tests/cli the executable.
unit = {'protocol': 'tap', 'timeout': 300, 'suite': 'unit', 'workdir': meson.project_source_root()}
foreach path : [
  'arch/test_arch', 'base/test_base', 'container/test_container', 'core/test_core',
  'exec/test_chunk', 'exec/test_cost', 'io/test_io', 'layout/test_layout', 'output/test_resume',
  'plan/test_passes', 'report/test_report',
]
  test(path, executable(path.underscorify(), path + '.c', dependencies: [core, cmocka]),
    kwargs: unit)
endforeach
test('command/test_job', executable('command_test_job', 'command/test_job.c',
  include_directories: includes, dependencies: [cmocka, math], link_with: public_library),
  kwargs: unit)
