backend_library = static_library('backend',
  'cpu.c', 'device.c', 'driver.c', 'launch.c', 'scaling.c', 'slot.c',
  archs.length() > 0 ? gpu_image : 'image_none.c', c_args: cpu_kernel_defines,
  include_directories: includes, pic: true, dependencies: [math, threads, dl],
  link_whole: cpu_kernel_libraries, link_with: error_library)
