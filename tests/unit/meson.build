unit = {'protocol': 'tap', 'timeout': 300, 'suite': 'unit', 'workdir': meson.project_source_root()}
foreach name : ['base', 'cost', 'io', 'pieces']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [core, cmocka]),
    kwargs: unit)
endforeach
test('job', executable('test_job', 'test_job.c', include_directories: includes,
  dependencies: cmocka, link_with: public_library), kwargs: unit)
