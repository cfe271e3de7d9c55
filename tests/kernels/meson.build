subdir('fake_gpu')

samples = declare_dependency(include_directories: includes, dependencies: [math, threads, dl],
  link_with: [
    static_library('samples', 'backend.c', 'draw.c', 'sample.c', include_directories: includes),
    backend_library,
  ])
harness = declare_dependency(dependencies: [samples, cmocka, zlib],
  link_with: static_library('harness', 'harness.c', dependencies: [samples, cmocka]))

executable('bench_kernels', 'bench_kernels.c', 'bench_rows.c', dependencies: samples)
test_equal = executable('test_equal', 'test_equal.c', dependencies: harness)
