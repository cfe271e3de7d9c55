// The one operation that every back end runs on a region of a tensor: decode, apply the input
// scale, optionally SwiGLU, find the output scale, encode, measure.
#pragma once

#include "kernels/exact_sum.h"
#include "kernels/low_rank.h"
#include "kernels/minifloat.h"
#include "kernels/statistics.h"

enum {
    FP8_UNIT = 8,            // elements that fill whole bytes in every format
    FP8_MAX_CANDIDATES = 64, // scales that a search tries
    FP8_BUFFER_PADDING = 64, // bytes after every buffer that a kernel may read or overwrite
};

// One scale per block of a region. The offsets say how far into a block the region starts.
typedef struct {
    uint8_t *data; // NULL when the elements have no scales
    Fp8Codec codec;
    uint32_t pitch; // scales per row of blocks
    uint32_t block_rows, block_cols;
    uint32_t row_offset, col_offset;
    // A second, tensor-wide scale: the effective scale is stored * multiplier / divisor.
    bool has_global;
    float global_multiplier, global_divisor;
} Fp8Scales;

typedef struct {
    uint8_t *data;
    uint64_t pitch_bytes;
    Fp8Codec codec;
    uint32_t skip;    // elements of each row that precede the region
    bool interleaved; // the region holds every second element
    bool high_first;  // the even element of a 4-bit pair is the upper nibble
    Fp8Scales scales;
} Fp8View;

typedef enum {
    FP8_SCALE_AMAX,       // amax / the format's maximum
    FP8_SCALE_POW2,       // that, rounded up to a power of two
    FP8_SCALE_MICROSCALE, // amax's exponent, one up from 1.75, less the format's top exponent
} Fp8ScaleRule;

// How output scales are chosen. Codes are those of the scale's stored type.
typedef struct {
    Fp8ScaleRule rule;
    uint32_t min_code, max_code;
    uint32_t zero_code;        // for a block of zeros
    uint32_t candidates;       // 0 without a search; else a power of two, from 2 up
    uint32_t candidates_below; // how many of them lie below the plain scale
    uint32_t candidate_step;   // in codes
    float error_weight;        // from squared error in scale units to the integer that is summed
    float error_ceiling;       // of that integer for one unit, so that a block's sum cannot wrap
    uint64_t error_margin;     // covers what the integer sums lose
} Fp8ScaleChoice;

typedef struct {
    bool enabled;
    bool gated_by_sigmoid; // gate * sigmoid(alpha * gate), each step rounded; else silu(gate)
    float alpha, limit, up_bias;
    Fp8Codec step;   // intermediate results are rounded to this
    Fp8Codec result; // and the product to this
} Fp8Swiglu;

typedef enum {
    FP8_OP_CONVERT,  // encode with the scales in out.scales, if any
    FP8_OP_QUANTIZE, // fill out.scales first; the region holds whole blocks
    FP8_OP_SEARCH,   // sum each candidate's error around the one scale in out.scales
    FP8_OP_MERGE,    // add `update`, into f32 with no scales; finds only the amax
    FP8_OP_SCAN,     // amax and counts only; CPU only, as it is cheaper than a copy to the GPU
    FP8_OP_COMPARE,  // measure `second` against `in`; CPU only, likewise
} Fp8OpKind;

typedef struct {
    Fp8OpKind kind;
    uint32_t rows, cols;
    Fp8View in;
    Fp8View second; // SwiGLU's up, or the other side of a comparison
    Fp8View out;
    Fp8Swiglu swiglu;
    Fp8ScaleChoice choice;
    Fp8Statistics statistics; // with them, a region that is encoded or compared holds whole rows
    Fp8LowRank update;
    Fp8Overflow overflow;
    bool measure;      // without it, only `nonfinite` is sure to be counted
    bool sums_exactly; // fills the result's `exact`; CPU only
    bool stochastic;
    uint64_t noise_key;
    uint64_t first_index, index_pitch; // element (r, c) has the noise of first + r * pitch + c
} Fp8Op;

// The region's elements follow one another from `data` on, without gaps.
FP8_INLINE bool fp8_is_contiguous(const Fp8Op *op, const Fp8View *view) {
    return !view->skip && !view->interleaved &&
           (op->rows == 1 || view->pitch_bytes * 8 == (uint64_t)op->cols * view->codec.width);
}

typedef struct {
    double error_squares, signal_squares, max_error;
    uint64_t saturated, underflowed, nonfinite;
    double output_error_squares, output_signal_squares; // estimated, where there are statistics
} Fp8Stats;

typedef struct {
    Fp8ExactSum error_squares, signal_squares;
} Fp8ExactStats;

typedef struct {
    Fp8Stats stats;
    Fp8ExactStats exact;
    uint32_t amax_bits; // FP8_OP_SCAN and FP8_OP_MERGE: of the finite values
    // FP8_OP_SCAN: values that are not positive; FP8_OP_COMPARE: NaN and Inf that only the second
    // operand has; the host: bytes that differ.
    uint64_t flagged;
    uint64_t candidate_errors[FP8_MAX_CANDIDATES]; // FP8_OP_SEARCH
} Fp8OpResult;

FP8_INLINE void fp8_stats_merge(Fp8Stats *total, const Fp8Stats *part) {
    total->error_squares += part->error_squares;
    total->signal_squares += part->signal_squares;
    total->max_error = part->max_error > total->max_error ? part->max_error : total->max_error;
    total->saturated += part->saturated;
    total->underflowed += part->underflowed;
    total->nonfinite += part->nonfinite;
    total->output_error_squares += part->output_error_squares;
    total->output_signal_squares += part->output_signal_squares;
}
