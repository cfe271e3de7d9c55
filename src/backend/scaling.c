#include "backend/scaling.h"

#include "kernels/scale.h"

// Keeps a tensor-wide scale far enough from f32's limits that every block scale stays positive.
#define GLOBAL_LIMIT 0x1p100F

static uint32_t scale_code_near(const Fp8Scales *scales, float value) {
    return fp8_round_magnitude(&scales->codec, scales->codec.family, fp8_bits(value)).code;
}

static uint32_t codes_per_binade(const Fp8Codec *codec) {
    return 1U << (23 - codec->dropped);
}

// The largest scale under which the format's maximum still decodes to a finite f32.
static uint32_t largest_scale_code(const Fp8Op *op, Fp8ScaleRule rule) {
    const Fp8Scales *scales = &op->out.scales;
    const Fp8Codec *element = &op->out.codec;
    const float max = fp8_float(element->family == FP8_FAMILY_INTEGER ? element->overflow_bits
                                                                      : element->max_bits);
    const uint32_t step = rule == FP8_SCALE_AMAX ? 1 : codes_per_binade(&scales->codec);
    float limit = fp8_float(FP8_LARGEST_BITS) / max;
    if (scales->has_global)
        limit = limit * scales->global_divisor / scales->global_multiplier;
    uint32_t code = scale_code_near(scales, limit) / step * step;
    while (code > step && !fp8_is_finite(max * fp8_scale_value(scales, scales->codec.family, code)))
        code -= step;
    return code;
}

// Elements with many binades fit alike under scales a factor of two apart, so one binade of scales
// holds every choice, and above the plain scale none of them clips. With few binades it pays to
// clip the largest values for a finer step, the more so the larger the block, or where they may be
// in columns that matter little.
static void place_candidates(Fp8ScaleChoice *choice, const Fp8Codec *element, const Fp8Codec *scale,
                             uint64_t block_elements, bool is_weighted) {
    const uint32_t per_binade = codes_per_binade(scale);
    const bool few_binades = element->max_bits - element->min_normal_bits < 4U << 23;
    if (is_weighted && choice->rule == FP8_SCALE_AMAX && per_binade < FP8_MAX_CANDIDATES) {
        choice->candidates = 16;
        choice->candidates_below = 8;
        choice->candidate_step = 1;
    } else if (choice->rule != FP8_SCALE_AMAX || per_binade < FP8_MAX_CANDIDATES) {
        // Twice the scale has no value that the plain one lacks, but for those that no element
        // needs.
        const bool only_halving_helps = scale->family == FP8_FAMILY_EXPONENT &&
                                        choice->rule != FP8_SCALE_AMAX &&
                                        element->family == FP8_FAMILY_SMALL;
        choice->candidates = only_halving_helps ? 2 : 8;
        choice->candidates_below = 1;
        choice->candidate_step = choice->rule == FP8_SCALE_AMAX ? 1 : per_binade;
    } else {
        choice->candidates = FP8_MAX_CANDIDATES;
        choice->candidates_below = element->family == FP8_FAMILY_INTEGER ? 56
                                   : !few_binades                        ? 0
                                   : block_elements > 128                ? 48
                                                                         : 16;
        choice->candidate_step = per_binade / FP8_MAX_CANDIDATES;
    }
}

// A block's errors are summed as 64-bit integers. A unit reaches the ceiling only when its
// elements are off by twice the format's maximum, and there are no more units than elements.
static void weigh_errors(Fp8ScaleChoice *choice, const Fp8Codec *element, uint64_t block_elements) {
    const float max = fp8_float(element->max_bits);
    int size_log2 = 1;
    while (size_log2 < 62 && (UINT64_C(1) << size_log2) < block_elements)
        size_log2++;
    choice->error_weight = ldexpf(1.0F / (max * max), 58 - size_log2);
    choice->error_ceiling = ldexpf(1.0F, 63 - size_log2);
    // Each unit loses its fraction, and quotients are off by a few parts in 2^24.
    choice->error_margin = block_elements + (UINT64_C(1) << 26);
}

void fp8_scaling_prepare(Fp8Op *op, Fp8ScaleRule rule, uint64_t block_elements, bool search) {
    const Fp8Scales *scales = &op->out.scales;
    const bool has_zero = scales->codec.family != FP8_FAMILY_EXPONENT;
    op->choice = (Fp8ScaleChoice){
        .rule = rule,
        .min_code = has_zero ? 1 : 0,
        .max_code = largest_scale_code(op, rule),
        .zero_code = has_zero ? scale_code_near(scales, 1.0F) : 0,
    };
    if (search) {
        place_candidates(&op->choice, &op->out.codec, &scales->codec, block_elements,
                         op->statistics.data);
        weigh_errors(&op->choice, &op->out.codec, block_elements);
    }
    // That margin would hide all but the most important columns.
    if (op->statistics.data)
        op->choice.error_margin = 0;
}

uint32_t fp8_scaling_plain_code(const Fp8Op *op, uint32_t amax_bits) {
    return fp8_scale_code(op, op->choice.rule, op->out.scales.codec.family, amax_bits);
}

uint32_t fp8_scaling_best_code(const Fp8Op *op, uint32_t plain_code, const uint64_t *errors) {
    return fp8_best_candidate_code(&op->choice, plain_code, errors);
}

float fp8_scaling_global(uint32_t amax_bits, bool divides) {
    const float range =
        fp8_float(fp8_codec(FP8_E2M1).max_bits) * fp8_float(fp8_codec(FP8_E4M3).max_bits);
    const float amax = fp8_float(amax_bits);
    if (amax_bits == 0)
        return 1.0F;
    return divides ? fminf(range / amax, GLOBAL_LIMIT) : fmaxf(amax / range, 1.0F / GLOBAL_LIMIT);
}
