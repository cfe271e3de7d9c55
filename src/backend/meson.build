backend_library = static_library('backend', 'cpu.c', 'scaling.c', 'gpu_none.c',
  include_directories: includes, pic: true, dependencies: [math, threads, dl],
  link_whole: cpu_kernel_libraries, link_with: error_library)
