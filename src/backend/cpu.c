#include "backend/cpu.h"

#include <stdlib.h>

typedef struct {
    Fp8Cpu cpu;
    bool usable;
} Variant;

#ifdef __x86_64__
#include <cpuid.h>

// Older versions of Clang cannot ask for it by name.
static bool has_f16c(void) {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C;
}

static bool has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __builtin_cpu_supports("bmi2") && has_f16c();
}

static bool has_avx512(void) {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}
#endif

bool fp8_cpu_named(Fp8Cpu *cpu, const char *name, Fp8Error *error) {
    // The build defines each FP8_CPU_* as its kernel, or as NULL if it left that out.
    const Variant fastest_first[] = {
#ifdef __x86_64__
        {{"avx512", FP8_CPU_AVX512}, has_avx512()},
        {{"avx2", FP8_CPU_AVX2}, has_avx2()},
#elif defined(__aarch64__)
        // Every such processor has NEON, so that is what the portable kernels are compiled to.
        {{"neon", FP8_CPU_PORTABLE}, true},
#endif
        {{"portable", FP8_CPU_PORTABLE}, true},
        {{"scalar", FP8_CPU_SCALAR}, true},
    };
    for (size_t i = 0; i < sizeof fastest_first / sizeof *fastest_first; i++) {
        const Variant *variant = &fastest_first[i];
        if (name ? strcmp(name, variant->cpu.name) != 0 : !variant->usable || !variant->cpu.run)
            continue;
        if (!variant->usable)
            return FP8_FAIL_USAGE(error, "this processor cannot run FP8CONV_CPU=%s; unset it",
                                  name);
        *cpu = variant->cpu;
        return cpu->run ||
               FP8_FAIL_USAGE(error, "for FP8CONV_CPU=%s, build with -Dthis_machine=false", name);
    }
    return FP8_FAIL_USAGE(error,
                          "FP8CONV_CPU=%s is unknown; use scalar, portable, on x86-64 avx2 or "
                          "avx512, on aarch64 neon, or unset it",
                          name);
}

bool fp8_cpu_choose(Fp8Cpu *cpu, Fp8Error *error) {
    const char *name = getenv("FP8CONV_CPU");
    return fp8_cpu_named(cpu, name && *name ? name : NULL, error);
}
