// A back end against the scalar one, byte for byte, on random samples. To cover a new kind of job,
// add a function to draw.c and a case here.
#include <stdio.h>

#include "backend/launch.h"
#include "tests/kernels/draw.h"
#include "tests/kernels/harness.h"

enum { SAMPLES = 500 };

static bool same_bytes(const char *what, const uint8_t *found, const uint8_t *expected,
                       uint64_t rows, uint64_t pitch) {
    for (uint64_t i = 0; i < rows * pitch; i++)
        if (found[i] != expected[i]) {
            printf("# %s differ in row %llu, byte %llu: %02X for %02X\n", what,
                   (unsigned long long)(i / pitch), (unsigned long long)(i % pitch), found[i],
                   expected[i]);
            return false;
        }
    const uint8_t *guard = found + rows * pitch + FP8_BUFFER_PADDING;
    if (*guard != POISON)
        printf("# %s overrun their padding\n", what);
    return *guard == POISON;
}

static bool same_output(const Fp8Op *found, const Fp8Op *expected) {
    const Fp8Scales *scales = &found->out.scales;
    if (found->kind == FP8_OP_QUANTIZE &&
        !same_bytes("scales", scales->data, expected->out.scales.data, scale_rows(found, scales),
                    scales_view(scales).pitch_bytes))
        return false;
    return !found->out.data || same_bytes("codes", found->out.data, expected->out.data, found->rows,
                                          found->out.pitch_bytes);
}

static bool same_result(const Fp8OpResult *found, const Fp8OpResult *expected, bool measured) {
    if (!measured)
        return found->stats.nonfinite == expected->stats.nonfinite;
    return stats_agree(&found->stats, &expected->stats) &&
           found->amax_bits == expected->amax_bits && found->flagged == expected->flagged &&
           memcmp(found->candidate_errors, expected->candidate_errors,
                  sizeof found->candidate_errors) == 0;
}

static void check_list(const Sample *samples, size_t count, bool measure) {
    static Fp8Op ops[FP8_MAX_OPS];
    static Fp8Op scalar_ops[FP8_MAX_OPS];
    static Fp8OpResult results[FP8_MAX_OPS];
    static Fp8OpResult scalar_results[FP8_MAX_OPS];
    Room room = backend_room(&tested);
    Room scalar_room = backend_room(&scalar);
    for (size_t i = 0; i < count; i++) {
        ops[i] = build_sample(&room, &samples[i]);
        ops[i].measure = measure;
        scalar_ops[i] = build_sample(&scalar_room, &samples[i]);
    }
    run_list(&tested, results, ops, count, room);
    run_list(&scalar, scalar_results, scalar_ops, count, scalar_room);
    for (size_t i = 0; i < count; i++)
        if (!same_output(&ops[i], &scalar_ops[i]) ||
            !same_result(&results[i], &scalar_results[i], measure)) {
            print_sample(&samples[i]);
            fail_msg("sample %zu of %zu differs from scalar", i, count);
        }
}

static void check(Draw *draw) {
    enum { LIST_LENGTH = 4 };
    for (uint64_t seed = 0; seed < SAMPLES / sample_divisor; seed += LIST_LENGTH) {
        Sample samples[LIST_LENGTH];
        for (int i = 0; i < LIST_LENGTH; i++)
            samples[i] = draw(seed + i);
        check_list(samples, LIST_LENGTH, seed % 5 || samples[0].kind > FP8_OP_QUANTIZE);
    }
}

#define DRAWN_CASE(name)             \
    static void name(void **state) { \
        (void)state;                 \
        check(draw_##name);          \
    }

DRAWN_CASE(cast)
DRAWN_CASE(quantize)
DRAWN_CASE(given_scales)
DRAWN_CASE(dequantize)
DRAWN_CASE(requantize)
DRAWN_CASE(recoded)
DRAWN_CASE(search)
DRAWN_CASE(search_totals)
DRAWN_CASE(stochastic)
DRAWN_CASE(swiglu)
DRAWN_CASE(scan)
DRAWN_CASE(compare)

// The operations of a list share their side data, so each has a list to itself.
static void check_alone(Draw *draw) {
    for (uint64_t seed = 0; seed < SAMPLES / 2 / sample_divisor; seed++) {
        const Sample sample = draw(seed);
        check_list(&sample, 1, true);
    }
}

static void known(void **state) {
    (void)state;
    check_alone(draw_known);
}

static void merge(void **state) {
    (void)state;
    check_alone(draw_merge);
}

static void calibrated(void **state) {
    (void)state;
    check_alone(draw_calibrated);
}

static void screened(void **state) {
    (void)state;
    check_alone(draw_screened);
}

static void model_shapes(void **state) {
    (void)state;
    const uint32_t shapes[][2] = {{1, 1},      {0, 16},    {130, 7168}, {4544, 130},
                                  {40, 14336}, {5, 32768}, {3, 65536},  {3, 65552}};
    const Grid grids[] = {{FP8_BF16, 1, WHOLE, NO_OUTER, 0, 0},
                          {FP8_F32, 128, 128, NO_OUTER, 0, 0}};
    for (size_t i = 0; i < LENGTH(shapes) * LENGTH(grids); i++) {
        const Sample sample = {.kind = FP8_OP_QUANTIZE,
                               .in = FP8_BF16,
                               .out = FP8_E4M3,
                               .out_scales = grids[i % LENGTH(grids)],
                               .rows = shapes[i / LENGTH(grids)][0],
                               .cols = shapes[i / LENGTH(grids)][1]};
        check_list(&sample, 1, true);
    }
}

// Tensors of a few recipes in turn, each with data and a tensor-wide scale of its own.
static void full_list_of_small_tensors(void **state) {
    (void)state;
    static Sample samples[FP8_MAX_OPS];
    Draw *const draws[] = {draw_quantize, draw_dequantize, draw_stochastic, draw_search};
    for (uint64_t round = 0; round < 12; round++) {
        for (uint32_t i = 0; i < FP8_MAX_OPS; i++) {
            samples[i] = draws[i % LENGTH(draws)](round);
            samples[i].rows = 2;
            samples[i].cols = 64;
            samples[i].seed = i;
            samples[i].data = i % 3 ? DATA_WEIGHTS : i / 3 % DATA_COUNT;
        }
        check_list(samples, FP8_MAX_OPS, true);
    }
}

static void samples_reach_every_gpu_kernel(void **state) {
    (void)state;
    Draw *const draws[] = {draw_cast,          draw_quantize, draw_given_scales, draw_dequantize,
                           draw_search_totals, draw_swiglu,   draw_calibrated,   draw_requantize,
                           draw_merge,         draw_known,    draw_recoded};
    uint32_t uses[FP8_KERNEL_COUNT] = {0};
    for (uint64_t i = 0; i < SAMPLES * LENGTH(draws); i++) {
        const Sample sample = draws[i / SAMPLES](i % SAMPLES);
        if (sample.data > DATA_SPARSE)
            continue;
        Room room = backend_room(&scalar);
        const Fp8Op op = build_sample(&room, &sample);
        Fp8Steps steps;
        fp8_launch_plan(&steps, &op, true);
        for (uint32_t k = 0; k < steps.count; k++)
            uses[steps.steps[k].kernel]++;
    }
    for (int kernel = 0; kernel < FP8_KERNEL_COUNT; kernel++)
        if (uses[kernel] < 3)
            fail_msg("%s runs only %u times", fp8_kernels[kernel].name, uses[kernel]);
}

int main(int argc, char **argv) {
    const struct CMUnitTest cases[] = {
        cmocka_unit_test(cast),
        cmocka_unit_test(quantize),
        cmocka_unit_test(given_scales),
        cmocka_unit_test(dequantize),
        cmocka_unit_test(requantize),
        cmocka_unit_test(search),
        cmocka_unit_test(search_totals),
        cmocka_unit_test(stochastic),
        cmocka_unit_test(swiglu),
        cmocka_unit_test(calibrated),
        cmocka_unit_test(screened),
        cmocka_unit_test(merge),
        cmocka_unit_test(known),
        cmocka_unit_test(recoded),
        cmocka_unit_test(model_shapes),
        cmocka_unit_test(full_list_of_small_tensors),
        cmocka_unit_test(samples_reach_every_gpu_kernel),
        cmocka_unit_test(scan),
        cmocka_unit_test(compare),
    };
    const size_t cpu_only = 2;
    const bool on_gpu = is_named(argc, argv, "cuda");
    return run_cases(argc, argv, cases, LENGTH(cases) - (on_gpu ? cpu_only : 0));
}
