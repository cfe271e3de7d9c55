// What the host and the GPU kernels agree on: the list of kernels, their argument and their result.
#pragma once

#include "kernels/cuda/known.h"

typedef enum {
    // Generic: any format, shape, alignment and value.
    FP8_WALK_SCALES,    // only chooses the scales
    FP8_WALK_SEARCH,    // FP8_OP_SEARCH
    FP8_WALK_UNITS,     // encodes with given scales
    FP8_WALK_FEEDBACK,  // likewise, with statistics
    FP8_WALK_MERGE,     // FP8_OP_MERGE
                        // Fast: contiguous rows of whole fragments, and ordinary values.
    FP8_WALK_FRAGMENTS, // encodes with given scales
    FP8_WALK_GROUPS,    // chooses scales and encodes; a group of a row lies within a warp
    FP8_WALK_BLOCKS,    // likewise; a thread block holds one block
    FP8_WALK_RECODE,    // likewise; a thread block has elements of one input scale
} Fp8Walk;

enum { FP8_NO_SWIGLU, FP8_PLAIN_SWIGLU, FP8_ANY_SWIGLU };

// walk, input bits, output bits, one of those. Generic kernels have no widths.
#define FP8_KERNEL_LIST(X)  \
    X(SCALES, 0, 0, 0)      \
    X(SEARCH, 0, 0, 0)      \
    X(UNITS, 0, 0, 0)       \
    X(FEEDBACK, 0, 0, 0)    \
    X(MERGE, 0, 0, 0)       \
    X(FRAGMENTS, 4, 16, 0)  \
    X(FRAGMENTS, 6, 16, 0)  \
    X(FRAGMENTS, 8, 16, 0)  \
    X(FRAGMENTS, 12, 16, 0) \
    X(FRAGMENTS, 8, 32, 0)  \
    X(FRAGMENTS, 16, 4, 0)  \
    X(FRAGMENTS, 16, 8, 0)  \
    X(FRAGMENTS, 32, 8, 0)  \
    X(FRAGMENTS, 16, 16, 0) \
    X(FRAGMENTS, 16, 32, 0) \
    X(FRAGMENTS, 32, 16, 0) \
    X(FRAGMENTS, 16, 16, 1) \
    X(FRAGMENTS, 16, 16, 2) \
    X(FRAGMENTS, 32, 32, 1) \
    X(GROUPS, 8, 4, 0)      \
    X(GROUPS, 8, 8, 0)      \
    X(GROUPS, 16, 4, 0)     \
    X(GROUPS, 16, 6, 0)     \
    X(GROUPS, 16, 8, 0)     \
    X(GROUPS, 16, 12, 0)    \
    X(GROUPS, 16, 8, 1)     \
    X(GROUPS, 32, 4, 0)     \
    X(BLOCKS, 8, 8, 0)      \
    X(BLOCKS, 16, 8, 0)     \
    X(BLOCKS, 32, 8, 0)     \
    X(BLOCKS, 16, 8, 1)

#define FP8_KERNEL_NAME(walk, in, out, swiglu) fp8_##walk##_##in##_##out##_##swiglu

// A fragment is the run of elements that a thread of a fast kernel moves at once. Its output is
// about 16 bytes, so that neighbours fill whole sectors together.
#define FP8_FRAGMENT_ELEMENTS(out_bits) ((out_bits) == 32 ? 4 : (out_bits) == 16 ? 8 : 16)

// A thread takes more fragments where it has to wait for its whole block, and where that measured
// faster.
#define FP8_THREAD_FRAGMENTS(walk, in_bits, out_bits, swiglu)            \
    (((in_bits) >= 8 && (in_bits) < 16 && (out_bits) == 16) ||           \
             ((walk) == FP8_WALK_BLOCKS && !(swiglu) && (in_bits) == 16) \
         ? 4                                                             \
         : 2)

enum {
    FP8_WARP = 32,
    FP8_THREADS = 256,         // per thread block
    FP8_MAX_THREADS = 1024,    // FP8_WALK_BLOCKS takes as many as its block needs
    FP8_HELD_UNITS = 2,        // in the registers of a thread that chooses scales
    FP8_PATCH_ROWS = 8,        // that a warp merges
    FP8_PATCH_STRIPS = 4,      // likewise
    FP8_RECODE_THREADS = 128,  // one for each magnitude of FP8
    FP8_RECODED_FRAGMENTS = 8, // by each of them
    FP8_LAUNCH_REGIONS = 16,
    FP8_TOTALS_PARTS = 16, // atomics on one address would queue up
};

typedef struct {
    double error_squares, signal_squares;
    uint64_t max_error_bits; // of a double, which order as integers do
    uint64_t saturated, underflowed, nonfinite;
    double output_error_squares, output_signal_squares;
} Fp8DeviceSumsPart;

// One operation's results on the device; starts as zeros.
typedef struct {
    Fp8DeviceSumsPart parts[FP8_TOTALS_PARTS];
    uint64_t candidate_errors[FP8_MAX_CANDIDATES];
    uint64_t declined;  // a fast kernel met values that only the generic ones handle
    uint64_t amax_bits; // FP8_OP_MERGE
    uint64_t padding[6];
} Fp8DeviceSums;

// n / d is n * multiplier >> shift, for n below 2^31.
typedef struct {
    uint32_t multiplier, shift;
} Fp8Divisor;

// What may differ between operations that share a launch.
typedef struct {
    uint8_t *in, *second, *out, *in_scales, *second_scales, *out_scales;
    Fp8DeviceSums *totals;
    uint64_t noise_key, first_index;
    float in_multiplier, in_divisor, out_multiplier, out_divisor;
    uint32_t max_scale_code;
} Fp8LaunchRegion;

typedef struct {
    uint32_t lanes;           // threads that share a block of elements
    uint32_t blocks_across;   // blocks in a row of the region
    uint32_t block_fragments; // fragments in a row of a block
    Fp8Divisor by_cols, by_block_rows, by_block_cols, by_blocks_across, by_block_fragments;
    uint32_t scales_in_order; // blocks are whole runs of the flat array of elements
    uint32_t hardware_fp8;
} Fp8Geometry;

// Every kernel's argument. The grid's second dimension counts the regions.
typedef struct {
    Fp8Op op;
    Fp8Geometry geometry;
    Fp8LaunchRegion regions[FP8_LAUNCH_REGIONS];
} Fp8Launch;

FP8_INLINE void fp8_region_apply(Fp8Op *op, const Fp8LaunchRegion *region) {
    op->in.data = region->in;
    op->second.data = region->second;
    op->out.data = region->out;
    op->in.scales.data = region->in_scales;
    op->second.scales.data = region->second_scales;
    op->out.scales.data = region->out_scales;
    op->noise_key = region->noise_key;
    op->first_index = region->first_index;
    op->in.scales.global_multiplier = region->in_multiplier;
    op->in.scales.global_divisor = region->in_divisor;
    op->out.scales.global_multiplier = region->out_multiplier;
    op->out.scales.global_divisor = region->out_divisor;
    op->choice.max_code = region->max_scale_code;
}
