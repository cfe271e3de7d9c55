#include "tests/kernels/oracle.h"

typedef struct {
    int bits, mantissa_bits, bias;
    uint32_t max_code;
    bool has_infinity, unsigned_zero;
} Definition;

static const Definition definitions[FP8_FORMAT_COUNT] = {
    [FP8_F32] = {32, 23, 127, 0x7F7FFFFF, true, false},
    [FP8_BF16] = {16, 7, 127, 0x7F7F, true, false},
    [FP8_F16] = {16, 10, 15, 0x7BFF, true, false},
    [FP8_E4M7] = {12, 7, 7, 0x7FF, false, false},
    [FP8_E4M3] = {8, 3, 7, 0x7E, false, false},
    [FP8_E5M2] = {8, 2, 15, 0x7B, true, false},
    [FP8_E4M3FNUZ] = {8, 3, 8, 0x7F, false, true},
    [FP8_E5M2FNUZ] = {8, 2, 16, 0x7F, false, true},
    [FP8_E3M2] = {6, 2, 3, 0x1F, false, false},
    [FP8_E2M3] = {6, 3, 1, 0x1F, false, false},
    [FP8_E2M1] = {4, 1, 1, 0x7, false, false},
};

// How many negative values an integer format has; 0 for a float.
static int negatives_of(Fp8Format format) {
    return format == FP8_INT8 ? 128 : format == FP8_INT4 ? 8 : 0;
}

double oracle_plain_maximum(Fp8Format format) {
    return negatives_of(format) ? negatives_of(format) - 0.5
                                : oracle_decode(format, oracle_max_code(format));
}

uint32_t oracle_max_code(Fp8Format format) {
    return definitions[format].max_code;
}

// As if the exponent had no upper limit.
static double magnitude_of(const Definition *format, uint64_t code) {
    const int exponent = (int)(code >> format->mantissa_bits);
    const double fraction =
        ldexp((double)(code % (1U << format->mantissa_bits)), -format->mantissa_bits);
    return exponent ? ldexp(1 + fraction, exponent - format->bias)
                    : ldexp(fraction, 1 - format->bias);
}

double oracle_decode(Fp8Format format, uint64_t code) {
    const Definition *definition = &definitions[format];
    double value;
    if (format == FP8_F64) {
        memcpy(&value, &code, sizeof value);
        return value;
    }
    if (negatives_of(format))
        return format == FP8_INT8 ? (int8_t)code : (double)code - 8;
    if (format == FP8_E8M0)
        return code == 0xFF ? NAN : ldexp(1, (int)code - 127);
    const uint64_t sign = UINT64_C(1) << (definition->bits - 1);
    const uint64_t magnitude = code % sign;
    if (definition->unsigned_zero && code == sign)
        return NAN;
    if (magnitude <= definition->max_code)
        value = magnitude_of(definition, magnitude);
    else
        value = definition->has_infinity && magnitude == definition->max_code + 1 ? INFINITY : NAN;
    return code & sign ? -value : value;
}

// Gives the code after the maximum for what overflows.
static uint32_t nearest_code(const Definition *format, double magnitude) {
    uint32_t low = 0;
    uint32_t high = format->max_code + 1;
    while (high - low > 1) {
        const uint32_t middle = low + (high - low) / 2;
        *(magnitude_of(format, middle) <= magnitude ? &low : &high) = middle;
    }
    const double tie = (magnitude_of(format, low) + magnitude_of(format, high)) / 2;
    return magnitude < tie || (magnitude == tie && low % 2 == 0) ? low : high;
}

bool oracle_overflows(Fp8Format format, double value) {
    if (negatives_of(format))
        return fabs(value) > negatives_of(format);
    return nearest_code(&definitions[format], fabs(value)) > definitions[format].max_code;
}

uint32_t oracle_encode(Fp8Format format, double value) {
    if (negatives_of(format)) {
        const int integer =
            (int)fmax(-negatives_of(format), fmin(rint(value), negatives_of(format) - 1));
        return format == FP8_INT8 ? (uint8_t)integer : (uint32_t)(integer + 8);
    }
    const Definition *definition = &definitions[format];
    const uint32_t nearest = nearest_code(definition, fabs(value));
    const uint32_t code = nearest < definition->max_code ? nearest : definition->max_code;
    const bool negative = signbit(value) && (code || !definition->unsigned_zero);
    return code | (uint32_t)negative << (definition->bits - 1);
}

float oracle_scale(const Fp8Scales *scales, uint32_t row, uint32_t col) {
    if (!scales->data)
        return 1;
    const Fp8View view = scales_view(scales);
    const float stored = (float)oracle_decode(
        view.codec.format, read_code(&view, (row + scales->row_offset) / scales->block_rows,
                                     (col + scales->col_offset) / scales->block_cols));
    return scales->has_global ? stored * scales->global_multiplier / scales->global_divisor
                              : stored;
}

double oracle_value(const Fp8View *view, uint32_t row, uint32_t col) {
    const double element = oracle_decode(view->codec.format, read_code(view, row, col));
    return view->scales.data ? (float)element * oracle_scale(&view->scales, row, col) : element;
}
