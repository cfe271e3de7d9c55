// Error feedback on the CPU. A band of rows goes through a panel at a time, a row to a vector lane.
// A comparison takes the same way, to find the error of the layer's output.
#pragma once

#include "kernels/cpu/lanes.h"
#include "kernels/cpu/load.h"
#include "kernels/cpu/sums.h"
#include "kernels/feedback.h"

enum { BAND = FP8_BAND };
_Static_assert(BAND *FP8_PANEL == TILE, "a panel of a band is one tile");

// Each array is by turn, and then by row.
typedef struct {
    alignas(64) float originals[TILE];
    alignas(64) float corrections[TILE];
    alignas(64) float stored[TILE];
    alignas(64) float scales[TILE];
    alignas(64) uint32_t codes[TILE];
    alignas(64) float factors[FP8_PANEL * FP8_PANEL];
    uint32_t rows[BAND], cols[FP8_PANEL]; // the last is repeated to fill them
    uint32_t row_count, turn, turn_count;
} Panel;

FP8_INLINE size_t bit_of(const Fp8View *view, uint32_t col) {
    const uint32_t width = view->codec.width;
    return (size_t)((view->skip + col) ^ (view->high_first && width == 4)) * width;
}

// Rows are often a multiple of a page apart, so going down a column would thrash the cache.
static void gather_codes(uint32_t *restrict codes, const uint8_t *data, const size_t *offsets,
                         const size_t *bits, uint32_t width) {
    size_t bytes[FP8_PANEL];
    for (size_t k = 0; k < FP8_PANEL; k++)
        bytes[k] = bits[k] / 8;
    for (size_t row = 0; row < BAND; row++)
#pragma GCC unroll 8
        for (size_t k = 0; k < FP8_PANEL; k++)
            memcpy(&codes[k * BAND + row], data + offsets[row] + bytes[k], sizeof *codes);
    for (size_t k = 0; k < FP8_PANEL; k++)
        for (size_t i = k * BAND; i < (k + 1) * BAND; i++)
            codes[i] = codes[i] >> (uint32_t)(bits[k] % 8) & UINT32_MAX >> (32 - width);
}

static void gather_scales(Panel *panel, const Fp8Scales *scales) {
    const uint32_t width = scales->codec.width;
    size_t offsets[BAND];
    for (size_t row = 0; row < BAND; row++)
        offsets[row] = (size_t)((panel->rows[row] + scales->row_offset) / scales->block_rows) *
                       scales->pitch * width / 8;
    size_t bits[FP8_PANEL];
    for (size_t k = 0; k < FP8_PANEL; k++)
        bits[k] = (size_t)((panel->cols[k] + scales->col_offset) / scales->block_cols) * width;
    gather_codes(panel->codes, scales->data, offsets, bits, width);
    scale_values(panel->scales, panel->codes, TILE, scales);
}

static double double_at(const Panel *panel, const Fp8View *view, size_t i) {
    return *doubles_at(view, (Span){panel->rows[i % BAND], panel->cols[i / BAND], 1});
}

// Overwrites the panel's codes and scales.
static void gather(float *values, Panel *panel, const Fp8View *view) {
    size_t offsets[BAND];
    for (size_t row = 0; row < BAND; row++)
        offsets[row] = panel->rows[row] * view->pitch_bytes;
    if (view->codec.format == FP8_F64) {
        for (size_t i = 0; i < TILE; i++)
            values[i] = fp8_narrow(double_at(panel, view, i), FP8_NARROW_NEAREST, false, 0);
    } else {
        size_t bits[FP8_PANEL];
        for (size_t k = 0; k < FP8_PANEL; k++)
            bits[k] = bit_of(view, panel->cols[k]);
        gather_codes(panel->codes, view->data, offsets, bits, view->codec.width);
        WITH_ELEMENT_FAMILY(view->codec.family, decode_codes, values, panel->codes, TILE,
                            view->codec);
    }
    if (!view->scales.data)
        return;
    gather_scales(panel, &view->scales);
    for (size_t i = 0; i < TILE; i++)
        values[i] *= panel->scales[i];
}

static void load_factors(Panel *restrict panel, const uint16_t *restrict tile) {
#pragma GCC unroll 4
    for (size_t i = 0; i < (size_t)FP8_PANEL * FP8_PANEL; i++)
        panel->factors[i] = fp8_float((uint32_t)tile[i] << 16);
}

enum {
    BAND_VECTORS = BAND / FP8_CPU_LANES,
    VECTORS_AT_ONCE = 2,
    TURNS_AT_ONCE = FP8_CPU_LANES >= 16 ? 8 : 4
};

// The loop that most time goes to. `next` is the tile of factors that follows.
FP8_INLINE void add_to_corner(Lanes *restrict corrections, const Lanes *restrict errors,
                              const float *restrict factors, const uint16_t *next) {
    Lanes sums[TURNS_AT_ONCE * VECTORS_AT_ONCE];
#pragma GCC unroll 16
    for (size_t i = 0; i < (size_t)TURNS_AT_ONCE * VECTORS_AT_ONCE; i++)
        sums[i] = corrections[i / VECTORS_AT_ONCE * BAND_VECTORS + i % VECTORS_AT_ONCE];
#pragma GCC unroll 2
    for (size_t j = 0; j < FP8_PANEL; j++) {
        __builtin_prefetch(next + j * FP8_PANEL);
#pragma GCC unroll 16
        for (size_t i = 0; i < (size_t)TURNS_AT_ONCE * VECTORS_AT_ONCE; i++)
            add_product(&sums[i], &errors[j * BAND_VECTORS + i % VECTORS_AT_ONCE],
                        factors[j * FP8_PANEL + i / VECTORS_AT_ONCE]);
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < (size_t)TURNS_AT_ONCE * VECTORS_AT_ONCE; i++)
        corrections[i / VECTORS_AT_ONCE * BAND_VECTORS + i % VECTORS_AT_ONCE] = sums[i];
}

// Takes in the errors of an earlier panel.
__attribute__((noinline)) static void
add_corrections(Panel *restrict panel, const float *restrict errors, const uint16_t *next) {
    for (size_t turn = 0; turn < FP8_PANEL; turn += TURNS_AT_ONCE)
        for (size_t vector = 0; vector < BAND_VECTORS; vector += VECTORS_AT_ONCE)
            add_to_corner((Lanes *)panel->corrections + turn * BAND_VECTORS + vector,
                          (const Lanes *)errors + vector, panel->factors + turn, next);
}

FP8_INLINE void round_turn(Fp8Family family, Panel *restrict panel, Fp8Codec codec, size_t first) {
#pragma omp simd
    for (size_t i = first; i < first + BAND; i++) {
        const Fp8Rounded rounded = fp8_feedback_round(
            &codec, family, fp8_feedback_target(panel->originals[i], panel->corrections[i]),
            panel->scales[i]);
        panel->codes[i] = rounded.code;
        panel->stored[i] = rounded.value;
    }
}

static void take_turns(float *restrict errors, Panel *restrict panel, const Fp8Op *op) {
    for (size_t j = 0; j < FP8_PANEL; j++) {
        if (op->kind != FP8_OP_COMPARE)
            WITH_SCALED_FAMILY(op->out.codec.family, round_turn, panel, op->out.codec, j * BAND);
        for (size_t i = j * BAND; i < (j + 1) * BAND; i++)
            errors[i] = fp8_feedback_error(panel->originals[i], panel->stored[i]);
        for (size_t k = j + 1; op->statistics.span && k < FP8_PANEL; k++)
#pragma omp simd
            for (size_t row = 0; row < BAND; row++)
                panel->corrections[k * BAND + row] =
                    fmaf(errors[j * BAND + row], panel->factors[j * FP8_PANEL + k],
                         panel->corrections[k * BAND + row]);
    }
}

static void measure_output(Fp8Stats *total, const Panel *panel, const Fp8Statistics *statistics) {
    const float *pivots = fp8_statistics_vector(statistics, FP8_PIVOTS) + panel->turn;
    const float *mean_squares = fp8_statistics_vector(statistics, FP8_MEAN_SQUARES);
    double errors[BAND] = {0};
    double signals[BAND] = {0};
    for (size_t k = 0; k < panel->turn_count; k++) {
        const float mean_square = mean_squares[panel->cols[k]];
#pragma omp simd
        for (size_t row = 0; row < BAND; row++) {
            const size_t i = k * BAND + row;
            fp8_measure_output(&errors[row], &signals[row], panel->originals[i],
                               fp8_feedback_target(panel->originals[i], panel->corrections[i]),
                               panel->stored[i], pivots[k], mean_square);
        }
    }
    for (size_t row = 0; row < panel->row_count; row++) {
        total->output_error_squares += errors[row];
        total->output_signal_squares += signals[row];
    }
}

// For a full panel. False, with nothing added, if f32 cannot hold the sums.
static bool measure_in_f32(Fp8Stats *total, const Panel *panel, Fp8Codec codec) {
    Fp8Stats stats = {0};
    for (size_t start = 0; start < TILE; start += RUN) {
        DECLARE_SUMS;
        VECTORISE_SUMS
        for (size_t i = start; i < start + RUN; i++) {
            const float value = panel->originals[i];
            saturated +=
                fp8_above(fp8_magnitude_bits(value / panel->scales[i]), codec.overflow_bits);
            ADD_TO_SUMS(value, value - panel->stored[i],
                        underflows(fabsf(value), fabsf(panel->stored[i])));
        }
        MERGE_SUMS(&stats);
    }
    if (!fp8_fast_sums_hold(&stats))
        return false;
    fp8_stats_merge(total, &stats);
    return true;
}

static void measure_weights(Fp8OpResult *result, const Panel *panel, const Fp8Op *op) {
    const bool measures_doubles = fp8_measures_doubles(op);
    if (panel->row_count * panel->turn_count == TILE && !measures_doubles && !op->sums_exactly &&
        measure_in_f32(&result->stats, panel, op->out.codec))
        return;
    Fp8Stats stats = {0};
    for (size_t k = 0; k < panel->turn_count; k++)
        for (size_t i = k * BAND; i < k * BAND + panel->row_count; i++) {
            const float value = panel->originals[i];
            const double original = measures_doubles ? double_at(panel, &op->in, i) : value;
            fp8_measure_exactly(&stats, original, panel->stored[i]);
            stats.saturated += fp8_saturates(&op->out.codec, value, value / panel->scales[i]) ||
                               fp8_overflows_f32(original);
            if (op->sums_exactly)
                fp8_sum_exactly(&result->exact, original, panel->stored[i]);
        }
    fp8_stats_merge(&result->stats, &stats);
}

// Adds the lowest byte of each code to the output, along the rows as in gather_codes.
static void scatter_bytes(const Panel *restrict panel, const Fp8View *out,
                          const size_t *restrict places) {
    const size_t count = panel->turn_count;
    for (size_t row = 0; row < panel->row_count; row++) {
        uint8_t *bytes = out->data + panel->rows[row] * out->pitch_bytes;
#pragma GCC unroll 8
        for (size_t k = 0; k < count; k++)
            bytes[places[k]] |= (uint8_t)panel->codes[k * BAND + row];
    }
}

// The output starts as zeros. A code lies in two bytes at most. Overwrites the panel's codes.
static void scatter(Panel *panel, const Fp8View *out) {
    const uint32_t width = out->codec.width;
    size_t firsts[FP8_PANEL];
    size_t lasts[FP8_PANEL];
    for (size_t k = 0; k < FP8_PANEL; k++) {
        const size_t bit = bit_of(out, panel->cols[k]);
        firsts[k] = bit / 8;
        lasts[k] = (bit + width - 1) / 8;
        for (size_t i = k * BAND; i < (k + 1) * BAND; i++)
            panel->codes[i] <<= (uint32_t)(bit % 8);
    }
    scatter_bytes(panel, out, firsts);
    if (8 % width == 0)
        return;
    for (size_t i = 0; i < TILE; i++)
        panel->codes[i] >>= 8;
    scatter_bytes(panel, out, lasts);
}

static void feed_band(Fp8OpResult *result, Panel *panel, const Fp8Op *op) {
    alignas(64) float errors[FP8_WIDEST_FEEDBACK / FP8_PANEL][TILE];
    const Fp8Statistics *statistics = &op->statistics;
    const uint32_t *order = fp8_statistics_order(statistics);
    for (uint32_t index = 0; index < fp8_panels(op->cols); index++) {
        const uint32_t earlier = statistics->span ? index % (statistics->span / FP8_PANEL) : 0;
        panel->turn = index * FP8_PANEL;
        panel->turn_count = smaller(FP8_PANEL, op->cols - panel->turn);
        for (uint32_t k = 0; k < FP8_PANEL; k++)
            panel->cols[k] = order[panel->turn + smaller(k, panel->turn_count - 1)];
        gather(panel->originals, panel, &op->in);
        if (op->kind == FP8_OP_COMPARE)
            gather(panel->stored, panel, &op->second);
        else
            gather_scales(panel, &op->out.scales);
        memset(panel->corrections, 0, sizeof panel->corrections);
        for (uint32_t from = 0; statistics->span && from <= earlier; from++) {
            load_factors(panel, fp8_factor_tile(statistics, from, index));
            if (from < earlier)
                add_corrections(panel, errors[from], fp8_factor_tile(statistics, from + 1, index));
        }
        take_turns(errors[earlier], panel, op);
        measure_output(&result->stats, panel, statistics);
        if (op->kind != FP8_OP_COMPARE) {
            measure_weights(result, panel, op);
            scatter(panel, &op->out);
        }
    }
}

// The region holds whole rows, and the output's scales are chosen.
static void feed_back(Fp8OpResult *result, const Fp8Op *op) {
    Panel panel;
    if (op->kind != FP8_OP_COMPARE)
        memset(op->out.data, 0, op->rows * op->out.pitch_bytes);
    for (uint32_t first = 0; first < op->rows; first += BAND) {
        panel.row_count = smaller(BAND, op->rows - first);
        for (uint32_t row = 0; row < BAND; row++)
            panel.rows[row] = first + smaller(row, panel.row_count - 1);
        feed_band(result, &panel, op);
    }
}
