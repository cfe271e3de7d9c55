// Walks a window tile by tile. The build supplies FP8_CPU_KERNEL, the name to define, and the
// instruction set.
#include "kernels/cpu/choose.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/store.h"

static void survey(Fp8Result *result, Tile *tile, const Fp8Op *op, Span span) {
    const float *values = load(tile, op, span);
    result->amax_bits = fp8_max31(result->amax_bits, largest_magnitude(values, span.count));
    if (!op->measure)
        return;
    uint32_t nonpositive = 0;
    for (size_t i = 0; i < span.count; i++)
        nonpositive += values[i] <= 0;
    result->nonpositive += nonpositive;
    result->stats.nonfinite += count_nonfinite(values, span.count);
}

static void compare(Fp8Stats *stats, Tile *tile, const Fp8Op *op, Span span) {
    const float *first = load(tile, op, span);
    load_view(tile->others, tile, op, &op->second, span);
    const bool first_f64 = op->in.codec.format == FP8_F64;
    const bool second_f64 = op->second.codec.format == FP8_F64;
    if (!first_f64 && !second_f64 && measure_fast(stats, first, tile->others, span.count))
        return;
    for (uint32_t i = 0; i < span.count; i++) {
        const double a = first_f64 ? doubles_at(&op->in, span)[i] : first[i];
        const double b = second_f64 ? doubles_at(&op->second, span)[i] : tile->others[i];
        fp8_measure_exactly(stats, a, b);
        // A conversion may replace NaN and Inf; a comparison must notice that it did.
        if (!fp8_is_finite_double(a) && a != b && !(isnan(a) && isnan(b)))
            stats->error_squares = stats->max_error = INFINITY;
    }
}

static void walk(Fp8Result *result, Tile *tile, const Fp8Op *op, Region region) {
    for (uint32_t row = region.row; row < region.row_end; row++)
        for (uint32_t col = region.col; col < region.col_end; col += TILE) {
            const Span span = {row, col, smaller(TILE, region.col_end - col)};
            if (op->kind == FP8_OP_SURVEY)
                survey(result, tile, op, span);
            else if (op->kind == FP8_OP_COMPARE)
                compare(&result->stats, tile, op, span);
            else
                store(&result->stats, tile, op, span);
        }
}

// One row of blocks at a time, so that it is still in the cache when it is encoded.
static void quantize(Fp8Result *result, Tile *tile, const Fp8Op *op) {
    const Fp8Scales *scales = &op->out.scales;
    const uint32_t width = scales->block_cols;
    const uint32_t stride = width < TILE ? TILE / width * width : width;
    for (uint32_t row = 0; row < op->rows; row += scales->block_rows) {
        const uint32_t row_end = smaller(row + scales->block_rows, op->rows);
        for (uint32_t col = 0; col < op->cols; col += stride)
            choose_region_scales(tile, op,
                                 (Region){row, row_end, col, smaller(col + stride, op->cols)});
        walk(result, tile, op, (Region){row, row_end, 0, op->cols});
    }
}

void FP8_CPU_KERNEL(Fp8Result *result, const Fp8Op *op) {
    const Region window = {0, op->rows, 0, op->cols};
    Tile tile;
    tile.loaded = (Span){0, 0, 0};
    if (op->kind == FP8_OP_QUANTIZE) {
        quantize(result, &tile, op);
    } else if (op->kind == FP8_OP_SEARCH) {
        unpack(tile.codes, op->out.scales.data, 1, op->out.scales.codec.width, false);
        add_candidate_errors(result->candidate_errors, &tile, op, window, tile.codes[0]);
    } else {
        walk(result, &tile, op, window);
    }
}
