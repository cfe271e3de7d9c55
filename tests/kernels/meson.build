subdir('fake_gpu')

samples = declare_dependency(include_directories: includes, dependencies: [math, threads, dl],
  link_with: [
    static_library('samples', 'backend.c', 'draw.c', 'sample.c', include_directories: includes),
    backend_library,
  ])
harness = declare_dependency(dependencies: [samples, cmocka, zlib],
  link_with: static_library('harness', 'expect.c', 'harness.c', 'oracle.c',
    dependencies: [samples, cmocka]))

executable('bench_kernels', 'bench_kernels.c', 'bench_rows.c', dependencies: samples)
# For tests/arm, which needs the kernels' addresses before they run.
executable('run_rows', 'run_rows.c', 'bench_rows.c', dependencies: samples, build_by_default: false,
  link_args: ['-no-pie', '-Wl,-Map=' + meson.current_build_dir() / 'run_rows.map'])

codecs = executable('test_codecs', 'test_codecs.c', dependencies: harness)
equal = executable('test_equal', 'test_equal.c', dependencies: harness)
numerics = executable('test_numerics', 'test_numerics.c', dependencies: harness)
short_cuts = executable('test_short_cuts', 'test_short_cuts.c', dependencies: harness)
equal_on_fake = executable('test_equal_on_fake', 'test_equal.c', 'fake_gpu/image.c',
  dependencies: harness)
driver = executable('test_driver', 'test_driver.c', 'fake_gpu/image.c', dependencies: harness)

tap = {'protocol': 'tap', 'timeout': 600, 'suite': 'kernels'}
foreach name : this_machine ? wanted_cpus : cpu_variants.keys()
  test('codecs-' + name, codecs, args: name, kwargs: tap)
  if name != 'scalar'
    test('equal-' + name, equal, args: name, kwargs: tap)
    test('short-cuts-' + name, short_cuts, args: name, kwargs: tap)
  endif
endforeach
test('numerics', numerics, args: 'portable', kwargs: tap)
foreach path : ['hardware', 'software']
  on_gpu = {'args': 'cuda', 'env': {'FP8CONV_CUDA_FP8': path}}
  test('codecs-cuda-' + path, codecs, kwargs: tap + on_gpu)
  test('equal-cuda-' + path, equal, kwargs: tap + on_gpu)
endforeach
on_fake = {'env': {'LD_LIBRARY_PATH': fake_gpu_dir}, 'depends': fake_gpu}
test('equal-fake-gpu', equal_on_fake, args: 'cuda', kwargs: tap + on_fake)
test('driver', driver, kwargs: tap + on_fake)
