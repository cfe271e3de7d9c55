#include "tests/kernels/draw.h"

#define PICK(state, ...) \
    ((const uint32_t[]){__VA_ARGS__})[random_below(state, sizeof((uint32_t[]){__VA_ARGS__}) / 4)]

static bool one_in(uint64_t *state, uint32_t count) {
    return random_below(state, count) == 0;
}

static Fp8Format wide_format(uint64_t *state) {
    return PICK(state, FP8_BF16, FP8_BF16, FP8_BF16, FP8_F16, FP8_F16, FP8_F32, FP8_F32, FP8_F64);
}

static Fp8Format byte_format(uint64_t *state) {
    return PICK(state, FP8_E4M3, FP8_E4M3, FP8_E5M2, FP8_E4M3FNUZ, FP8_E5M2FNUZ);
}

static Fp8Format narrow_format(uint64_t *state) {
    return one_in(state, 3) ? byte_format(state)
                            : PICK(state, FP8_E4M7, FP8_E4M7, FP8_E3M2, FP8_E2M3, FP8_E2M1,
                                   FP8_E2M1, FP8_INT8, FP8_INT8, FP8_INT4, FP8_INT4);
}

// Most shapes suit the GPU's fast kernels, and most data is what they accept.
static Sample start(uint64_t *state) {
    Sample sample = {.kind = FP8_OP_CONVERT, .seed = *state};
    sample.cols = one_in(state, 3) ? PICK(state, 0, 1, 2, 7, 9, 24, 130, 1000, 1025, 2051, 4099)
                                   : PICK(state, 16, 32, 48, 128, 256, 576, 1024, 1536, 4096, 7168);
    sample.rows = PICK(state, 1, 2, 3, 5, 31, 130, 257);
    while (sample.rows * sample.cols > 40000)
        sample.rows /= 2;
    sample.data = one_in(state, 2) ? DATA_WEIGHTS : random_below(state, DATA_COUNT);
    sample.high_first = one_in(state, 4);
    return sample;
}

static Grid grid(uint64_t *state, Fp8Format *element, Fp8ScaleRule *rule) {
    *element = narrow_format(state);
    *rule = FP8_SCALE_AMAX;
    Grid drawn = {.format = PICK(state, FP8_F32, FP8_BF16, FP8_F16), .rows = 1, .cols = WHOLE};
    switch (random_below(state, 8)) {
    case 0:
        *rule = FP8_SCALE_MICROSCALE;
        *element = *element >= FP8_INT8 ? FP8_E4M3 : *element;
        return (Grid){.format = FP8_E8M0, .rows = 1, .cols = 32};
    case 1:
        *element = FP8_E2M1;
        drawn = (Grid){.format = FP8_E4M3, .rows = 1, .cols = 16};
        drawn.global = PICK(state, OUTER_DIVIDES, OUTER_MULTIPLIES);
        return drawn;
    case 2:
    case 3:
        drawn.cols = PICK(state, 1, 3, 8, 16, 20, 48, 64, 128, 128, 512, 1024, 1500);
        break;
    case 4:
        drawn.rows = drawn.cols = 128;
        break;
    case 5:
        drawn.rows = PICK(state, 2, 7, 64, WHOLE);
        drawn.cols = PICK(state, 1, 5, 16, 32, 100, 2048, WHOLE);
        break;
    default:
        break;
    }
    if (one_in(state, 6)) {
        *rule = FP8_SCALE_POW2;
        drawn.format = PICK(state, FP8_F32, FP8_E8M0);
    }
    return drawn;
}

static void shift_phases(Grid *scales, uint64_t *state) {
    scales->row_offset = scales->rows == WHOLE ? 0 : random_below(state, scales->rows);
    if (scales->cols != WHOLE && one_in(state, 4))
        scales->col_offset = random_below(state, scales->cols) & ~PICK(state, 0, 15);
}

static void add_scaled_input(Sample *sample, uint64_t *state) {
    Fp8ScaleRule unused;
    sample->in_scales = grid(state, &sample->in, &unused);
    shift_phases(&sample->in_scales, state);
    sample->skip = one_in(state, 6) ? random_below(state, 20) : 0;
}

static void add_scaled_output(Sample *sample, uint64_t *state) {
    sample->kind = FP8_OP_QUANTIZE;
    sample->out_scales = grid(state, &sample->out, &sample->rule);
    sample->overflow = PICK(state, FP8_OVERFLOW_FINITE, FP8_OVERFLOW_FINITE, FP8_OVERFLOW_SATURATE);
}

Sample draw_cast(uint64_t seed) {
    Sample sample = start(&seed);
    sample.in = one_in(&seed, 3) ? byte_format(&seed) : wide_format(&seed);
    do
        sample.out = one_in(&seed, 2) ? byte_format(&seed) : wide_format(&seed);
    while (sample.out == sample.in);
    sample.overflow = PICK(&seed, FP8_OVERFLOW_SATURATE, FP8_OVERFLOW_NONFINITE);
    sample.cols *= sample.rows;
    sample.rows = 1;
    return sample;
}

Sample draw_quantize(uint64_t seed) {
    Sample sample = start(&seed);
    sample.in = wide_format(&seed);
    add_scaled_output(&sample, &seed);
    return sample;
}

Sample draw_given_scales(uint64_t seed) {
    Sample sample = draw_quantize(seed);
    sample.kind = FP8_OP_CONVERT;
    shift_phases(&sample.out_scales, &seed);
    return sample;
}

Sample draw_dequantize(uint64_t seed) {
    Sample sample = start(&seed);
    add_scaled_input(&sample, &seed);
    sample.out = wide_format(&seed);
    return sample;
}

Sample draw_requantize(uint64_t seed) {
    Sample sample = start(&seed);
    add_scaled_input(&sample, &seed);
    add_scaled_output(&sample, &seed);
    return sample;
}

Sample draw_search(uint64_t seed) {
    Sample sample = seed % 8 ? draw_quantize(seed) : draw_requantize(seed);
    sample.search = true;
    sample.rows = (sample.rows + 3) / 4;
    return sample;
}

Sample draw_screened(uint64_t seed) {
    Sample sample = start(&seed);
    sample.kind = FP8_OP_QUANTIZE;
    sample.in = FP8_BF16;
    sample.out = one_in(&seed, 4) ? PICK(&seed, FP8_INT4, FP8_INT8) : byte_format(&seed);
    sample.overflow = FP8_OVERFLOW_FINITE;
    sample.search = true;
    sample.calibrated = one_in(&seed, 3);
    sample.cols = PICK(&seed, 64, 100, 513, 576, 1024, 2051, 5000);
    sample.rows = 6000 / sample.cols;
    sample.out_scales =
        (Grid){.format = PICK(&seed, FP8_F32, FP8_BF16, FP8_F16), .rows = 1, .cols = WHOLE};
    if (one_in(&seed, 3))
        sample.out_scales.cols = PICK(&seed, 16, 32, 64, 100, 128, 256, 512);
    else if (one_in(&seed, 3))
        sample.out_scales = (Grid){.format = FP8_F32, .rows = 128, .cols = 128};
    return sample;
}

Sample draw_search_totals(uint64_t seed) {
    Sample sample = draw_search(seed);
    sample.kind = FP8_OP_SEARCH;
    sample.out_scales.rows = sample.out_scales.cols = WHOLE;
    return sample;
}

Sample draw_calibrated(uint64_t seed) {
    Draw *const draws[] = {draw_search, draw_quantize, draw_given_scales, draw_requantize,
                           draw_search_totals};
    Sample sample = draws[seed % 5](seed);
    sample.calibrated = true;
    sample.overflow = FP8_OVERFLOW_FINITE;
    sample.span = sample.cols > 2051 ? PICK(&seed, 0, 64) : PICK(&seed, 0, 32, 96, 288, 1024);
    return sample;
}

Sample draw_stochastic(uint64_t seed) {
    Draw *const draws[] = {draw_cast, draw_quantize, draw_given_scales, draw_requantize};
    Sample sample = draws[seed % 4](seed);
    sample.stochastic = true;
    return sample;
}

Sample draw_swiglu(uint64_t seed) {
    Sample sample = start(&seed);
    sample.in = sample.out = PICK(&seed, FP8_BF16, FP8_F16, FP8_F32);
    sample.gate = PICK(&seed, GATE_PLAIN, GATE_PLAIN, GATE_PLAIN, GATE_UNROUNDED, GATE_CLAMPED);
    sample.interleaved = one_in(&seed, 5);
    sample.overflow = PICK(&seed, FP8_OVERFLOW_SATURATE, FP8_OVERFLOW_NONFINITE);
    if (sample.data == DATA_WEIGHTS && one_in(&seed, 2))
        sample.data = DATA_LARGE;
    if (one_in(&seed, 2)) {
        add_scaled_output(&sample, &seed);
        sample.search = one_in(&seed, 10);
    }
    return sample;
}

// The recipes of kernels/cuda/known.h.
Sample draw_known(uint64_t seed) {
    Sample sample = seed % 4 ? draw_search(seed) : draw_calibrated(seed * 5);
    const uint32_t recipe = random_below(&seed, 4);
    sample.search &= sample.calibrated || recipe > 1 || one_in(&seed, 2);
    sample.in = recipe == 0 && !sample.search ? FP8_E4M3 : FP8_BF16;
    sample.in_scales =
        sample.in == FP8_E4M3 ? (Grid){.format = FP8_F32, .rows = 128, .cols = 128} : (Grid){0};
    sample.out = recipe == 3 ? FP8_E4M3 : FP8_E2M1;
    sample.out_scales =
        recipe == 3   ? (Grid){.format = FP8_BF16, .rows = 1, .cols = PICK(&seed, 128, WHOLE)}
        : recipe == 2 ? (Grid){.format = FP8_E8M0, .rows = 1, .cols = 32}
                      : (Grid){.format = FP8_E4M3, .rows = 1, .cols = 16, .global = OUTER_DIVIDES};
    sample.rule = recipe == 2 ? FP8_SCALE_MICROSCALE : FP8_SCALE_AMAX;
    sample.high_first = false;
    return sample;
}

// From FP8 to NVFP4, with many elements to an input scale.
Sample draw_recoded(uint64_t seed) {
    Sample sample = start(&seed);
    const Grid grids[] = {{.format = FP8_F32, .rows = 128, .cols = 128},
                          {.format = FP8_F32, .rows = 128, .cols = 128, .row_offset = 100},
                          {.format = FP8_E8M0, .rows = 128, .cols = 128},
                          {.format = FP8_BF16, .rows = 1, .cols = WHOLE},
                          {.format = FP8_F32, .rows = WHOLE, .cols = WHOLE}};
    sample.kind = FP8_OP_QUANTIZE;
    sample.in = FP8_E4M3;
    sample.in_scales = grids[random_below(&seed, sizeof grids / sizeof *grids)];
    sample.out = FP8_E2M1;
    sample.out_scales = (Grid){.format = FP8_E4M3, .rows = 1, .cols = 16, .global = OUTER_DIVIDES};
    sample.high_first = false;
    sample.cols = PICK(&seed, 128, 336, 2064, 16400);
    sample.rows = 40000 / sample.cols;
    return sample;
}

Sample draw_merge(uint64_t seed) {
    Sample sample = seed % 2 ? draw_quantize(seed) : draw_dequantize(seed);
    sample.kind = FP8_OP_MERGE;
    sample.out = FP8_F32;
    sample.out_scales = (Grid){0};
    sample.rank = sample.cols > 2051 ? PICK(&seed, 1, 5) : PICK(&seed, 1, 3, 16, 67);
    sample.first_col = PICK(&seed, 0, 0, 8, 152);
    return sample;
}

Sample draw_scan(uint64_t seed) {
    Sample sample = seed % 2 ? draw_quantize(seed) : draw_dequantize(seed);
    sample.kind = FP8_OP_SCAN;
    sample.out = FP8_NO_FORMAT;
    return sample;
}

Sample draw_compare(uint64_t seed) {
    Sample sample = draw_scan(seed);
    sample.kind = FP8_OP_COMPARE;
    return sample;
}
