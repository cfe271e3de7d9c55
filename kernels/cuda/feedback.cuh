// Error feedback on the GPU. A thread block takes a band of rows through one block of columns, a
// panel at a time, and keeps the corrections of all later panels in registers.
#pragma once

#include "kernels/cuda/generic.cuh"
#include "kernels/feedback.h"

constexpr uint32_t WARPS = FP8_THREADS / FP8_WARP;
constexpr uint32_t PANELS_OF_WARP = FP8_WIDEST_FEEDBACK / FP8_PANEL / WARPS;
// Of a panel, a thread has QUAD turns: of one row while they are rounded, and of OCTET rows before.
constexpr uint32_t QUAD = 4, OCTET = 8;
static_assert(FP8_BAND == FP8_PANEL && FP8_BAND * FP8_PANEL == QUAD * FP8_THREADS);

using Corrections = float[OCTET][QUAD];

struct Exchange {
    alignas(16) float corrections[FP8_BAND][FP8_PANEL];
    alignas(16) float factors[FP8_PANEL][FP8_PANEL];
    alignas(16) float errors[FP8_PANEL][FP8_BAND + QUAD]; // padded against bank conflicts
};

FP8_INLINE float4 load_factors(const uint16_t *tile, uint32_t quad) {
    const uint2 words = __ldg((const uint2 *)tile + quad);
    return {fp8_float(words.x << 16), fp8_float(words.x & 0xFFFF0000U), fp8_float(words.y << 16),
            fp8_float(words.y & 0xFFFF0000U)};
}

FP8_INLINE void add_error(float (&corrections)[QUAD], float error, float4 factors) {
    corrections[0] = fmaf(error, factors.x, corrections[0]);
    corrections[1] = fmaf(error, factors.y, corrections[1]);
    corrections[2] = fmaf(error, factors.z, corrections[2]);
    corrections[3] = fmaf(error, factors.w, corrections[3]);
}

// A warp passes the errors of the panel just rounded on to one of its own.
FP8_INLINE void add_corrections(Corrections &own, const Exchange &shared, const uint16_t *tile) {
    const uint32_t lane = threadIdx.x % FP8_WARP;
#pragma unroll 8
    for (uint32_t j = 0; j < FP8_PANEL; j++) {
        const float4 factors = load_factors(tile, j * OCTET + lane % OCTET);
        alignas(16) float errors[OCTET];
        ((float4 *)errors)[0] = ((const float4 *)shared.errors[j])[lane / OCTET * 2];
        ((float4 *)errors)[1] = ((const float4 *)shared.errors[j])[lane / OCTET * 2 + 1];
#pragma unroll
        for (uint32_t row = 0; row < OCTET; row++)
            add_error(own[row], errors[row], factors);
    }
}

// A warp asks for a tile that it will need after the rounding.
FP8_INLINE void prefetch_tile(const uint16_t *tile) {
    constexpr uint32_t SECTOR = 16;
    for (uint32_t i = 0; i < FP8_PANEL * FP8_PANEL; i += FP8_WARP * SECTOR)
        asm volatile("prefetch.global.L1 [%0];" ::"l"(tile + i + threadIdx.x % FP8_WARP * SECTOR));
}

// The output starts as zeros. Neighbouring codes belong to other thread blocks.
FP8_INLINE void put_code(const Fp8View &out, uint32_t row, uint32_t col, uint32_t code) {
    const uint32_t width = out.codec.width;
    const uint64_t bit =
        row * out.pitch_bytes * 8 + (uint64_t)(col ^ (out.high_first && width == 4)) * width;
    uint32_t *word = (uint32_t *)out.data + bit / 32;
    __builtin_assume(__isGlobal(word));
    atomicOr(word, code << bit % 32);
    if (bit % 32 + width > 32)
        atomicOr(word + 1, code >> (32 - bit % 32));
}

// Eight lanes share a row. All of them round at every turn, and the one whose turn it is passes its
// error round; factors are zero for turns that are past.
FP8_INLINE void round_panel(Fp8Stats &stats, Exchange &shared, const Fp8Op &op, uint32_t first_row,
                            uint32_t panel) {
    const Fp8Statistics &statistics = op.statistics;
    const Fp8Family family = scaled_family(op.out.codec);
    const uint32_t band_row = threadIdx.x / OCTET;
    const uint32_t quad = threadIdx.x % OCTET;
    const uint32_t row = min(first_row + band_row, op.rows - 1);
    const uint32_t first_turn = panel * FP8_PANEL + quad * QUAD;
    uint32_t cols[QUAD], scale_codes[QUAD];
    float originals[QUAD], scales[QUAD], corrections[QUAD], pivots[QUAD], mean_squares[QUAD];
    // Loops of their own start all loads before any is waited for.
#pragma unroll
    for (uint32_t i = 0; i < QUAD; i++) {
        const uint32_t turn = min(first_turn + i, op.cols - 1);
        cols[i] = __ldg(fp8_statistics_order(&statistics) + turn);
        pivots[i] = __ldg(fp8_statistics_vector(&statistics, FP8_PIVOTS) + turn);
    }
#pragma unroll
    for (uint32_t i = 0; i < QUAD; i++) {
        originals[i] = view_value(op, op.in, row, cols[i]);
        scale_codes[i] = scale_code_at(op.out.scales, row, cols[i]);
        mean_squares[i] = __ldg(fp8_statistics_vector(&statistics, FP8_MEAN_SQUARES) + cols[i]);
    }
#pragma unroll
    for (uint32_t i = 0; i < QUAD; i++)
        scales[i] = scale_value(op.out.scales, scale_codes[i]);
    __syncthreads();
#pragma unroll
    for (uint32_t i = 0; i < QUAD; i++)
        corrections[i] = shared.corrections[band_row][quad * QUAD + i];
#pragma unroll 1
    for (uint32_t owner = 0; statistics.span && owner < OCTET; owner++)
#pragma unroll
        for (uint32_t i = 0; i < QUAD; i++) {
            const float target = fp8_feedback_target(originals[i], corrections[i]);
            const float error = fp8_feedback_error(
                originals[i], fp8_feedback_round(&op.out.codec, family, target, scales[i]).value);
            add_error(corrections, __shfl_sync(WHOLE_WARP, error, owner, OCTET),
                      ((const float4 *)shared.factors[owner * QUAD + i])[quad]);
        }
#pragma unroll
    for (uint32_t i = 0; i < QUAD; i++) {
        const float value = originals[i];
        const float target = fp8_feedback_target(value, corrections[i]);
        const Fp8Rounded rounded = fp8_feedback_round(&op.out.codec, family, target, scales[i]);
        shared.errors[quad * QUAD + i][band_row] = fp8_feedback_error(value, rounded.value);
        if (first_row + band_row >= op.rows || first_turn + i >= op.cols)
            continue;
        put_code(op.out, row, cols[i], rounded.code);
        const double original = fp8_measures_doubles(&op) ? double_at(op.in, row, cols[i]) : value;
        fp8_measure_exactly(&stats, original, rounded.value);
        stats.saturated +=
            fp8_saturates(&op.out.codec, value, value / scales[i]) || fp8_overflows_f32(original);
        fp8_measure_output(&stats.output_error_squares, &stats.output_signal_squares, value, target,
                           rounded.value, pivots[i], mean_squares[i]);
    }
    __syncthreads();
}

FP8_INLINE void walk_feedback(const Task &task) {
    __shared__ Exchange shared;
    const Fp8Op &op = task.op;
    const Fp8Statistics &statistics = op.statistics;
    const uint32_t warp = threadIdx.x / FP8_WARP;
    const uint32_t lane = threadIdx.x % FP8_WARP;
    const uint32_t block_panels = fp8_statistics_span(&statistics) / FP8_PANEL;
    const uint32_t first_panel = blockIdx.x % task.geometry.blocks_across * block_panels;
    const uint32_t end_panel = min(first_panel + block_panels, fp8_panels(op.cols));
    // Warp w has panels w, w + WARPS and so on; own[0] is the next of them to be rounded.
    Corrections own[PANELS_OF_WARP] = {};
    uint32_t next = first_panel + warp;
    Fp8Stats stats = {};
#pragma unroll 1
    for (uint32_t panel = first_panel; panel < end_panel; panel++) {
        if (panel == next) {
#pragma unroll
            for (uint32_t i = 0; i < OCTET * QUAD; i++) {
                const uint32_t row = i / QUAD, turn = i % QUAD;
                shared.corrections[lane / OCTET * OCTET + row][lane % OCTET * QUAD + turn] =
                    own[0][row][turn];
#pragma unroll
                for (uint32_t k = 1; k < PANELS_OF_WARP; k++)
                    own[k - 1][row][turn] = own[k][row][turn];
            }
            next += WARPS;
        }
        if (statistics.span)
            ((float4 *)shared.factors)[threadIdx.x] =
                load_factors(fp8_factor_tile(&statistics, panel, panel), threadIdx.x);
#pragma unroll 1
        for (uint32_t later = next; statistics.span && later < end_panel; later += WARPS)
            prefetch_tile(fp8_factor_tile(&statistics, panel, later));
        round_panel(stats, shared, op, blockIdx.x / task.geometry.blocks_across * FP8_BAND, panel);
#pragma unroll
        for (uint32_t k = 0; k < PANELS_OF_WARP; k++)
            if (statistics.span && next + k * WARPS < end_panel)
                add_corrections(own[k], shared,
                                fp8_factor_tile(&statistics, panel, next + k * WARPS));
    }
    report_exactly(task.totals, stats);
}
