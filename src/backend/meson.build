backend_library = static_library('backend',
  'cpu.c', 'device.c', 'driver.c', 'launch.c', 'scaling.c', 'slot.c',
  nvcc.found() ? gpu_image : 'image_none.c',
  include_directories: includes, pic: true, dependencies: [math, threads, dl],
  link_whole: cpu_kernel_libraries, link_with: error_library)
