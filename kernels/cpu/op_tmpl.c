// Walks a region tile by tile. The build supplies FP8_CPU_KERNEL, the name to define, the
// instruction set, and FP8_CPU_LANES, the floats in one of its vectors.
#include "kernels/cpu/choose.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/feedback.h"
#include "kernels/cpu/look_up.h"
#include "kernels/cpu/merge.h"
#include "kernels/cpu/store.h"
#include "kernels/cpu/widen.h"

static void scan(Fp8OpResult *result, Tile *tile, const Fp8Op *op, Span span) {
    uint32_t amax = 0;
    if (!op->measure) {
        raise_amax(&amax, tile, op, span, TILE);
    } else {
        const float *values = load(tile, op, span);
        uint32_t nonpositive = 0;
        uint32_t nonfinite = 0;
        for (size_t i = 0; i < span.count; i++) {
            amax = fp8_max31(amax, fp8_finite_magnitude_bits(values[i]));
            nonpositive += values[i] <= 0;
            nonfinite += !fp8_is_finite(values[i]);
        }
        result->flagged += nonpositive;
        result->stats.nonfinite += nonfinite;
    }
    result->amax_bits = fp8_max31(result->amax_bits, amax);
}

// False, with nothing added, if f32 cannot hold the sums.
static bool compare_in_f32(Fp8Stats *total, const float *first, const float *second,
                           uint32_t count) {
    Fp8Stats stats = {0};
    for (uint32_t start = 0; start < count; start += RUN) {
        const size_t end = smaller(start + RUN, count);
        DECLARE_SUMS;
        VECTORISE_SUMS
        for (size_t i = start; i < end; i++)
            ADD_TO_SUMS(first[i], first[i] - second[i], (first[i] != 0) & (second[i] == 0));
        MERGE_SUMS(&stats);
    }
    if (!fp8_fast_sums_hold(&stats))
        return false;
    fp8_stats_merge(total, &stats);
    return true;
}

static void compare(Fp8OpResult *result, Tile *tile, const Fp8Op *op, Span span) {
    Fp8Stats *stats = &result->stats;
    const float *first = load(tile, op, span);
    load_view(tile->others, tile, op, &op->second, span);
    const bool first_f64 = op->in.codec.format == FP8_F64;
    const bool second_f64 = op->second.codec.format == FP8_F64;
    if (!first_f64 && !second_f64 && compare_in_f32(stats, first, tile->others, span.count))
        return;
    for (uint32_t i = 0; i < span.count; i++) {
        const double a = first_f64 ? doubles_at(&op->in, span)[i] : first[i];
        const double b = second_f64 ? doubles_at(&op->second, span)[i] : tile->others[i];
        fp8_measure_exactly(stats, a, b);
        const bool differ = a != b && !(isnan(a) && isnan(b));
        result->flagged += differ && !fp8_is_finite_double(b);
        // A conversion may replace NaN and Inf; a comparison must notice that it did.
        if (differ && !fp8_is_finite_double(a))
            stats->error_squares = stats->max_error = INFINITY;
    }
}

static void walk_tiles(Fp8OpResult *result, Tile *tile, const Fp8Op *op, Span part) {
    for (uint32_t done = 0; done < part.count; done += TILE) {
        const Span span = {part.row, part.col + done, smaller(TILE, part.count - done)};
        prefetch_span(&op->in, span, PREFETCH_BYTES);
        if (op->kind == FP8_OP_SCAN)
            scan(result, tile, op, span);
        else if (op->kind == FP8_OP_COMPARE)
            compare(result, tile, op, span);
        else if (op->sums_exactly || !(store_pairs(&result->stats, tile, op, span) ||
                                       widen_pairs(&result->stats, tile, op, span)))
            store(result, tile, op, span);
    }
}

static void walk(Fp8OpResult *result, Tile *tile, const Fp8Op *op, Region region) {
    const bool encodes = op->kind <= FP8_OP_QUANTIZE && !op->sums_exactly;
    for (uint32_t row = region.row; row < region.row_end; row++)
        for (uint32_t col = region.col; col < region.col_end; col += LONG_SPAN) {
            const Span span = {row, col, smaller(LONG_SPAN, region.col_end - col)};
            if (!encodes || !store_by_table(&result->stats, tile, op, span))
                walk_tiles(result, tile, op, span);
        }
}

// Blocks are encoded while they are still in the cache: a tile's worth at a time where each part of
// a row starts on a whole byte, else a row of blocks at a time.
static void quantize(Fp8OpResult *result, Tile *tile, const Fp8Op *op) {
    const uint32_t height = smaller(op->out.scales.block_rows, op->rows);
    const uint32_t width = smaller(op->out.scales.block_cols, op->cols);
    const uint32_t stride = width < TILE ? TILE / width * width : width;
    const bool encodes = !op->statistics.data;
    // Packing narrow codes runs past a row's end, so the next row has to come later.
    const bool in_parts = (height == 1 || op->out.codec.width == 8) && stride % FP8_UNIT == 0;
    for (uint32_t row = 0; row < op->rows; row += height) {
        const uint32_t row_end = smaller(row + height, op->rows);
        for (uint32_t col = 0; col < op->cols; col += stride) {
            const Region part = {row, row_end, col, smaller(col + stride, op->cols)};
            choose_region_scales(tile, op, part);
            if (in_parts && encodes)
                walk(result, tile, op, part);
        }
        if (!in_parts && encodes)
            walk(result, tile, op, (Region){row, row_end, 0, op->cols});
    }
}

// Short rows would leave tiles half empty. Where nothing tells them apart, they become one row.
static Fp8Op with_rows_joined(const Fp8Op *op) {
    const uint32_t width = smaller(op->out.scales.block_cols, op->cols);
    const uint64_t elements = (uint64_t)op->rows * op->cols;
    Fp8Op joined = *op;
    if (op->out.scales.block_rows == 1 && (uint64_t)op->out.scales.pitch * width == op->cols &&
        width % FP8_UNIT == 0 && elements <= INT32_MAX && op->index_pitch == op->cols &&
        fp8_is_contiguous(op, &op->in) && fp8_is_contiguous(op, &op->out) && !op->in.scales.data &&
        !op->swiglu.enabled && !op->statistics.data) {
        joined.rows = 1;
        joined.cols = (uint32_t)elements;
        joined.out.scales.block_cols = width;
    }
    return joined;
}

void FP8_CPU_KERNEL(Fp8OpResult *result, const Fp8Op *op) {
    const Region region = {0, op->rows, 0, op->cols};
    if (!op->rows || !op->cols)
        return;
    Tile tile;
    tile.loaded = (Span){0, 0, 0};
    tile.only_scale = NULL;
    tile.only_count = 0;
    tile.has_nibbles = false;
    memset(tile.tables, 0, sizeof tile.tables);
    tile.spans_without_tables = 0;
    if (op->kind == FP8_OP_QUANTIZE) {
        const Fp8Op joined = with_rows_joined(op);
        quantize(result, &tile, &joined);
    } else if (op->kind == FP8_OP_SEARCH) {
        unpack(tile.codes, op->out.scales.data, 1, op->out.scales.codec.width, false);
        add_candidate_errors(result->candidate_errors, &tile, op, region, tile.codes[0]);
    } else if (op->kind == FP8_OP_MERGE) {
        merge(result, &tile, op);
    } else if (op->kind != FP8_OP_CONVERT || !op->statistics.data) {
        walk(result, &tile, op, region);
    }
    if (op->statistics.data && op->kind != FP8_OP_SEARCH)
        feed_back(result, op);
}
