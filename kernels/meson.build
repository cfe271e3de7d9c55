# The CPU kernels, once per instruction set. They only vectorise at -O3, so debug builds use it too.
cpu_flags = ['-O3', '-fno-math-errno', '-fno-trapping-math']
vector_flags = ['-fopenmp-simd']
cpu_variants = {
  'scalar': {'lanes': 1,
    'flags': ['-fno-tree-vectorize', '-fno-tree-slp-vectorize', '-Wno-unknown-pragmas']},
  'portable': {'lanes': 4, 'flags': vector_flags},
}
if host_machine.cpu_family() == 'x86_64'
  avx2_flags = vector_flags + ['-mavx2', '-mfma', '-mbmi2', '-mf16c']
  avx512_flags = ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl', '-mprefer-vector-width=512']
  cpu_variants += {
    'avx2': {'lanes': 8, 'flags': avx2_flags},
    'avx512': {'lanes': 16, 'flags': avx2_flags + avx512_flags},
  }
endif
if cc.get_id() == 'clang'
  cpu_flags += '-Wno-pass-failed' # a loop that it cannot vectorise is no error
endif

# Instrumented loops are not vectorised, so their sums have to be as short as scalar ones.
instrumented = get_option('b_sanitize') != 'none' or get_option('b_coverage')
cpu_kernel_libraries = []
cpu_kernel_defines = []
foreach name, variant : cpu_variants
  kernel = not this_machine or name in wanted_cpus ? 'fp8_cpu_' + name : 'NULL'
  cpu_kernel_defines += '-DFP8_CPU_@0@=@1@'.format(name.to_upper(), kernel)
  defines = ['-DFP8_CPU_KERNEL=' + kernel,
    '-DFP8_CPU_LANES=@0@'.format(instrumented ? 1 : variant['lanes'])]
  cpu_kernel_libraries += kernel == 'NULL' ? [] : static_library('cpu_' + name, 'cpu/op_tmpl.c',
    c_args: cpu_flags + variant['flags'] + defines, include_directories: includes, pic: true)
endforeach

# The GPU kernels, as an array in a C file. Meson's own CUDA support would link NVIDIA's runtime.
cuda_dirs = ['/usr/local/cuda/bin', '/opt/cuda/bin']
nvcc = find_program('nvcc', dirs: cuda_dirs, required: get_option('cuda'))
archs = nvcc.found() ? get_option('gpu_archs') : []
if nvcc.found() and archs.length() == 0
  foreach code : run_command(nvcc, '--list-gpu-code', check: true).stdout().split()
    arch = code.split('_')[1]
    archs += arch.to_int() >= 75 ? [arch] : []
  endforeach
  used = this_machine ? run_command(machine, 'gpu', archs, check: true).stdout().split() : archs
  archs = used.length() == 0 and get_option('cuda').enabled() ? archs : used
endif

if archs.length() > 0
  nvcc_flags = ['-fatbin', '-std=c++17', '--fmad=false', '--threads=0', '-Xfatbin=-compress-all',
    '-I' + meson.project_source_root()]
  if run_command(nvcc, '--help', check: true).stdout().contains('--compress-mode')
    nvcc_flags += '--compress-mode=size'
  endif
  if get_option('werror')
    nvcc_flags += '--Werror=all-warnings'
  endif
  newest = 0
  foreach arch : archs
    nvcc_flags += '-gencode=arch=compute_@0@,code=sm_@0@'.format(arch)
    newest = arch.to_int() > newest ? arch.to_int() : newest
  endforeach
  # The driver compiles this for GPUs that are newer still.
  nvcc_flags += '-gencode=arch=compute_@0@,code=compute_@0@'.format(newest)

  fatbin = custom_target('fatbin', input: 'cuda/kernels.cu', output: 'kernels.fatbin',
    depfile: 'kernels.d',
    command: [nvcc, nvcc_flags, '-MD', '-MF', '@DEPFILE@', '-o', '@OUTPUT@', '@INPUT@'])
  bin2c = find_program('bin2c', dirs: [import('fs').parent(nvcc.full_path())] + cuda_dirs)
  gpu_image = custom_target('gpu_image', input: fatbin, output: 'gpu_image.c', capture: true,
    command: [bin2c, '--const', '--type', 'longlong', '--name', 'fp8_gpu_image', '@INPUT@'])
endif
