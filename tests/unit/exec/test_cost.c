// The choices that docs/performance.md promises, for a model of 8 billion weights in bf16.
#include "exec/cost.h"
#include "unit.h"

#define ELEMENTS UINT64_C(8000000000)

static double seconds_in_groups(Fp8Transform transform, bool is_nvfp4, uint64_t group) {
    const Fp8Tensor tensor = {0};
    const Fp8Weight in = {.codes = {.format = FP8_BF16}};
    const Fp8Weight out = {.codes = {.format = is_nvfp4 ? FP8_E2M1 : FP8_E4M3},
                           .block = {1, group},
                           .scales = {.tensor = &tensor, .format = is_nvfp4 ? FP8_E4M3 : FP8_F32},
                           .global = is_nvfp4 ? &tensor : NULL};
    return fp8_cost_cpu_seconds(&(Fp8Task){.transform = transform,
                                           .rows = ELEMENTS / 4096,
                                           .cols = 4096,
                                           .operands = {{.weight = &in}},
                                           .output = {.weight = &out}});
}

static double seconds(Fp8Transform transform, bool is_nvfp4) {
    return seconds_in_groups(transform, is_nvfp4, is_nvfp4 ? 16 : 4096);
}

static const Fp8Transform plain = {.kind = FP8_TRANSFORM_QUANTIZE};
static const Fp8Transform searched = {.kind = FP8_TRANSFORM_QUANTIZE, .search = true};

TEST(a_gpu_pays_with_few_cores_and_for_nvfp4_and_a_search) {
    assert_false(fp8_cost_repays_gpu(seconds(plain, false), 1));
    assert_false(fp8_cost_repays_gpu(seconds_in_groups(plain, false, 128), 16));
    assert_true(fp8_cost_repays_gpu(seconds_in_groups(plain, false, 128), 4));
    assert_true(fp8_cost_repays_gpu(seconds(plain, true), 16));
    assert_true(fp8_cost_repays_gpu(seconds(searched, false), 16));
    assert_false(
        fp8_cost_repays_gpu(seconds((Fp8Transform){.kind = FP8_TRANSFORM_COPY}, false), 1));
}

TEST(only_a_search_without_screening_waits_for_the_gpu) {
    for (int is_nvfp4 = 0; is_nvfp4 < 2; is_nvfp4++) {
        assert_false(fp8_cost_repays_waiting(seconds(plain, is_nvfp4), 2 * ELEMENTS));
        assert_int_equal(fp8_cost_repays_waiting(seconds(searched, is_nvfp4), 2 * ELEMENTS),
                         is_nvfp4);
    }
}

RUN_TESTS(cmocka_unit_test(a_gpu_pays_with_few_cores_and_for_nvfp4_and_a_search),
          cmocka_unit_test(only_a_search_without_screening_waits_for_the_gpu))
