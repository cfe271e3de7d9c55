# The CPU kernels, once per instruction set. They only vectorise at -O3, so debug builds use it too.
cpu_flags = ['-O3', '-fno-math-errno', '-fno-trapping-math']
vector_flags = ['-fopenmp-simd']
cpu_variants = {
  'scalar': ['-fno-tree-vectorize', '-fno-tree-slp-vectorize', '-Wno-unknown-pragmas'],
  'portable': vector_flags,
}
if host_machine.cpu_family() == 'x86_64'
  avx2_flags = vector_flags + ['-mavx2', '-mfma', '-mbmi2', '-mf16c']
  cpu_variants += {
    'avx2': avx2_flags,
    'avx512': avx2_flags + ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl',
      '-mprefer-vector-width=512'],
  }
endif

cpu_kernel_libraries = []
foreach name, flags : cpu_variants
  cpu_kernel_libraries += static_library('cpu_' + name, 'cpu/op_tmpl.c',
    c_args: cpu_flags + flags + ['-DFP8_CPU_KERNEL=fp8_cpu_' + name],
    include_directories: includes, pic: true)
endforeach
