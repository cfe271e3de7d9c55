// Unscaled casts against published checksums and the oracle.
#include <zlib.h>

#include "kernels/divide.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/oracle.h"

enum { MOST_CODES = 1 << 16, REGION = MOST_CODES / FP8_MAX_OPS };

static const Fp8Format narrower_than_f32[] = {FP8_BF16,     FP8_F16,      FP8_E4M7, FP8_E4M3,
                                              FP8_E5M2,     FP8_E4M3FNUZ, FP8_E3M2, FP8_E2M3,
                                              FP8_E5M2FNUZ, FP8_E2M1};

static uint64_t inputs[MOST_CODES], outputs[MOST_CODES];

// In short regions, so that on a GPU the extreme values leave the rest to the fast kernels.
static void cast(Fp8Format to, Fp8Format from, Fp8Overflow overflow, size_t count) {
    static Fp8Op ops[FP8_MAX_OPS];
    static Fp8OpResult results[FP8_MAX_OPS];
    const Sample sample = {
        .in = from, .out = to, .overflow = overflow, .rows = 1, .cols = REGION, .data = DATA_ZEROS};
    const size_t regions = (count + REGION - 1) / REGION;
    Room room = backend_room(&tested);
    for (size_t i = 0; i < regions; i++)
        ops[i] = build_sample(&room, &sample);
    for (size_t i = 0; i < count; i++)
        write_code(&ops[i / REGION].in, 0, i % REGION, inputs[i]);
    run_list(&tested, results, ops, regions, room);
    for (size_t i = 0; i < count; i++)
        outputs[i] = read_code(&ops[i / REGION].out, 0, i % REGION);
}

static size_t list_all_codes(Fp8Format format) {
    const size_t count = (size_t)1 << fp8_codec(format).width;
    for (size_t i = 0; i < count; i++)
        inputs[i] = i;
    return count;
}

static uint32_t checksum(Fp8Format to, Fp8Format from) {
    uLong crc = 0;
    cast(to, from, FP8_OVERFLOW_SATURATE, list_all_codes(from));
    for (size_t i = 0; i < MOST_CODES; i++)
        if (!isnan(oracle_decode(from, i)))
            crc = crc32(crc, &(Bytef){(Bytef)outputs[i]}, 1);
    return (uint32_t)crc;
}

// What ml_dtypes, PyTorch and CUDA's host code give.
static void every_16_bit_input_has_the_published_checksum(void **state) {
    (void)state;
    const uint32_t known[][3] = {
        {FP8_E4M3, 0xC9151403, 0xA8187D10},     {FP8_E5M2, 0x4BDEDDD8, 0xBE5DE0C1},
        {FP8_E4M3FNUZ, 0xF1440ECC, 0x07F214A5}, {FP8_E5M2FNUZ, 0xD895CE30, 0xEAEEC8C5},
        {FP8_E3M2, 0x33FDD1CC, 0x175D59E3},     {FP8_E2M3, 0x1DC774F6, 0x4D85B9F4},
        {FP8_E2M1, 0xF195977F, 0x4B3022D0},
    };
    for (size_t i = 0; i < LENGTH(known); i++) {
        assert_int_equal(checksum(known[i][0], FP8_F16), known[i][1]);
        assert_int_equal(checksum(known[i][0], FP8_BF16), known[i][2]);
    }
}

static bool same_number(double a, double b) {
    return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

static double expected_cast(Fp8Format to, Fp8Overflow overflow, double value) {
    if (isnan(value) || to == FP8_F64)
        return value;
    const bool stays_infinite = isinf(value) && fp8_codec(to).width >= 16;
    if (stays_infinite || (overflow == FP8_OVERFLOW_NONFINITE && oracle_overflows(to, value)))
        return fp8_codec(to).infinity_code ? copysign(INFINITY, value) : NAN;
    return oracle_decode(to, oracle_encode(to, value));
}

static void check_cast(Fp8Format to, Fp8Format from, size_t count) {
    const Fp8Overflow last =
        fp8_codec(to).nan_code ? FP8_OVERFLOW_NONFINITE : FP8_OVERFLOW_SATURATE;
    for (Fp8Overflow overflow = FP8_OVERFLOW_SATURATE; overflow <= last; overflow++) {
        cast(to, from, overflow, count);
        for (size_t i = 0; i < count; i++) {
            const double value = oracle_decode(from, inputs[i]);
            const double expected = expected_cast(to, overflow, value);
            const double found = oracle_decode(to, outputs[i]);
            if (!same_number(found, expected))
                fail_msg("%s %a to %s, overflow %d, gives %a, not %a", format_name(from), value,
                         format_name(to), overflow, found, expected);
        }
    }
}

static void every_code_casts_as_the_oracle_does(void **state) {
    (void)state;
    const Fp8Format targets[] = {FP8_F64, FP8_F32, FP8_BF16, FP8_F16, FP8_E4M3, FP8_E5M2FNUZ};
    for (size_t from = 0; from < LENGTH(narrower_than_f32); from++)
        for (size_t to = 0; to < LENGTH(targets); to++)
            check_cast(targets[to], narrower_than_f32[from],
                       list_all_codes(narrower_than_f32[from]));
}

// Adds the tie above a code and its two neighbours, in the format `from`.
static size_t list_boundary(size_t count, Fp8Format from, Fp8Format to, uint32_t code) {
    const double low = oracle_decode(to, code);
    const double step = code < oracle_max_code(to) ? oracle_decode(to, code + 1) - low
                                                   : low - oracle_decode(to, code - 1);
    const double tie = (low + step / 2) * (code % 4 < 2 ? 1 : -1);
    uint64_t bits;
    memcpy(&bits, &tie, sizeof bits);
    for (int nudge = -1; nudge <= 1; nudge++)
        inputs[count++] = (from == FP8_F64 ? bits : fp8_bits((float)tie)) + nudge;
    return count;
}

static void check_boundaries(Fp8Format to, Fp8Format from) {
    const uint32_t max_code = oracle_max_code(to);
    const uint32_t stride = max_code / (MOST_CODES / 4) * 2 + 1;
    size_t count = 0;
    for (uint32_t code = 0; code < max_code; code += stride)
        count = list_boundary(count, from, to, code);
    check_cast(to, from, list_boundary(count, from, to, max_code));
}

static void f32_and_f64_round_once_at_the_boundaries(void **state) {
    (void)state;
    for (size_t i = 0; i < LENGTH(narrower_than_f32); i++) {
        check_boundaries(narrower_than_f32[i], FP8_F32);
        check_boundaries(narrower_than_f32[i], FP8_F64);
    }
    check_boundaries(FP8_F32, FP8_F64);
}

static void f64_beyond_the_range_of_f32(void **state) {
    (void)state;
    const double values[] = {1e300, -1e300, 1e-300, -1e-300, INFINITY, -INFINITY, NAN, -0.0};
    const Fp8Format targets[] = {FP8_F32, FP8_BF16, FP8_F16, FP8_E4M3, FP8_E5M2, FP8_E4M3FNUZ};
    memcpy(inputs, values, sizeof values);
    for (size_t i = 0; i < LENGTH(targets); i++)
        check_cast(targets[i], FP8_F64, LENGTH(values));
}

// Quotients beside a tie between two floats are the ones that a short cut gets wrong.
static void short_division_is_exact(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int i = 0; i < 2000000; i++) {
        const uint32_t scale_bits = fp8_bits(0x1p-50F) + random_below(&seed, 100U << 23);
        const float scale = fp8_float(i % 8 ? scale_bits : scale_bits | 0x7FFFF0);
        const double tie = 1 + (random_below(&seed, 1 << 23) + 0.5) * 0x1p-23;
        const float value = (float)ldexp(tie * scale, -1 - (int)random_below(&seed, 40));
        if (fp8_divide(value, scale, 1 / scale) != value / scale)
            fail_msg("%a / %a", value, scale);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest cases[] = {
        cmocka_unit_test(every_16_bit_input_has_the_published_checksum),
        cmocka_unit_test(every_code_casts_as_the_oracle_does),
        cmocka_unit_test(f32_and_f64_round_once_at_the_boundaries),
        cmocka_unit_test(f64_beyond_the_range_of_f32),
        cmocka_unit_test(short_division_is_exact),
    };
    // The last case needs no back end, so it runs once.
    return run_cases(argc, argv, cases, LENGTH(cases) - !is_named(argc, argv, "scalar"));
}
