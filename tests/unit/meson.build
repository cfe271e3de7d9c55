# A folder for each of src's.
unit = {'protocol': 'tap', 'timeout': 300, 'suite': 'unit', 'workdir': meson.project_source_root()}
foreach path : ['base/test_base', 'exec/test_chunk', 'io/test_io']
  test(path, executable(path.underscorify(), path + '.c', dependencies: [core, cmocka]),
    kwargs: unit)
endforeach
test('command/test_job', executable('command_test_job', 'command/test_job.c',
  include_directories: includes, dependencies: cmocka, link_with: public_library), kwargs: unit)
