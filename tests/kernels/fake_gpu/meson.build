fake_gpu = shared_library('cuda', 'fake_cuda.c', soversion: '1', include_directories: includes,
  link_with: backend_library, dependencies: [math, threads])
fake_gpu_dir = meson.current_build_dir()
