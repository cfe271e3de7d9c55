#include "calibration/moments.h"

#include <float.h>

#include "base/checked.h"
#include "kernels/statistics.h"

// Of the geometric mean: what a column counts at least, since the samples were few.
#define IMPORTANCE_FLOOR 0.01

enum { TILE = FP8_PANEL * FP8_PANEL };

static size_t factor_count(const Fp8Moments *moments) {
    return moments->span ? fp8_tiles_before(fp8_panels(moments->cols), moments->span) * TILE : 0;
}

size_t fp8_moments_bytes(const Fp8Moments *moments) {
    return fp8_statistics_bytes(moments->cols, moments->span);
}

static bool are_sizes(const float *values, size_t count) {
    bool ok = true;
    for (size_t i = 0; i < count; i++)
        ok &= values[i] >= 0 && values[i] <= FLT_MAX;
    return ok;
}

static bool fail_unsound(const Fp8Source *source, const char *name, Fp8Error *error) {
    return FP8_FAIL(error, "its statistics are not finite (NaN or Inf), negative or otherwise "
                           "damaged; make the file again") ||
           FP8_LOCATE(error, fp8_source_name(source), name);
}

bool fp8_check_sizes(float range[2], Fp8Source *source, uint64_t offset, uint64_t count,
                     const char *name, Fp8Error *error) {
    float values[4096];
    for (uint64_t done = 0; done < count; done += FP8_COUNT(values)) {
        const size_t size = fp8_min(count - done, FP8_COUNT(values));
        if (!fp8_source_read(source, values, size * sizeof *values, offset + done * sizeof *values,
                             true, error))
            return false;
        if (!are_sizes(values, size))
            return fail_unsound(source, name, error);
        if (range && !done)
            range[0] = range[1] = values[0];
        for (size_t i = 0; range && i < size; i++) {
            range[0] = values[i] < range[0] ? values[i] : range[0];
            range[1] = values[i] > range[1] ? values[i] : range[1];
        }
    }
    return true;
}

// `seen` has room for a float a column.
static bool is_permutation(const uint32_t *order, float *seen, size_t count) {
    memset(seen, 0, count * sizeof *seen);
    for (size_t i = 0; i < count; i++)
        if (order[i] >= count || seen[order[i]]++ != 0)
            return false;
    return true;
}

static bool are_factors(const uint16_t *factors, const Fp8Moments *moments) {
    const uint16_t exponent = FP8_INFINITY_BITS >> 16;
    const size_t count = factor_count(moments);
    uint16_t wrong = 0;
    for (size_t i = 0; i < count; i++)
        wrong |= (factors[i] & exponent) == exponent;
    // No turn passes its error to itself or back.
    for (uint32_t panel = 0; panel < fp8_panels(moments->cols); panel++) {
        const uint16_t *own = factors + (fp8_tiles_before(panel + 1, moments->span) - 1) * TILE;
        for (size_t i = 0; i < TILE; i++)
            wrong |= i % FP8_PANEL <= i / FP8_PANEL ? own[i] & INT16_MAX : 0;
    }
    return !wrong;
}

static void weigh_columns(float *importance, const float *pivots, const uint32_t *order,
                          size_t count) {
    float largest = 0;
    uint64_t bits = 0; // a float's bits are nearly its logarithm
    uint64_t live = 0;
    for (size_t i = 0; i < count; i++) {
        // GCC 12 for aarch64 crashes on a running fmax of widened floats.
        largest = pivots[i] > largest ? pivots[i] : largest;
        bits += fp8_magnitude_bits(pivots[i]);
        live += pivots[i] > 0;
    }
    const double least = live ? IMPORTANCE_FLOOR * fp8_float((uint32_t)(bits / live)) : 1;
    for (size_t i = 0; i < count; i++)
        importance[order[i]] = (float)((pivots[i] + least) / (largest + least));
}

static bool read_squares(float *squares, float *scratch, bool *sound, const Fp8Moments *moments,
                         Fp8Error *error) {
    const size_t bytes = moments->cols * sizeof(float);
    for (uint64_t n = 0; n < moments->squares_count; n++) {
        if (moments->unseen && moments->unseen[n])
            continue;
        if (!fp8_source_read(moments->source, scratch, bytes, moments->squares_offset + n * bytes,
                             true, error))
            return false;
        *sound &= are_sizes(scratch, moments->cols);
        for (size_t i = 0; *sound && i < moments->cols; i++)
            squares[i] = (float)fmin(squares[i] + scratch[i] / moments->divisor, FLT_MAX);
    }
    return true;
}

Fp8MomentRanges fp8_moments_ranges(const Fp8Moments *moments) {
    const uint64_t vector = moments->cols * sizeof(float);
    const uint64_t of_feedback = moments->span ? vector : 0;
    const uint64_t factors = moments->span ? factor_count(moments) * sizeof(uint16_t) : 0;
    return (Fp8MomentRanges){
        {{moments->squares_offset, moments->squares_offset + moments->squares_count * vector},
         {moments->order_offset, moments->order_offset + of_feedback},
         {moments->pivots_offset, moments->pivots_offset + of_feedback},
         {moments->factors_offset, moments->factors_offset + factors}}};
}

bool fp8_moments_load(uint8_t *data, const Fp8Moments *moments, Fp8Error *error) {
    const uint32_t cols = moments->cols;
    const size_t bytes = cols * sizeof(float);
    float *importance = (float *)(data + fp8_vector_offset(cols, FP8_IMPORTANCE));
    float *squares = (float *)(data + fp8_vector_offset(cols, FP8_MEAN_SQUARES));
    uint32_t *order = (uint32_t *)(data + fp8_vector_offset(cols, FP8_ORDER));
    float *pivots = (float *)(data + fp8_vector_offset(cols, FP8_PIVOTS));
    uint16_t *factors = (uint16_t *)(data + fp8_vector_offset(cols, FP8_VECTORS));
    Fp8Source *source = moments->source;
    bool sound = true;
    memset(data, 0, fp8_vector_offset(cols, FP8_VECTORS));
    if (!read_squares(squares, importance, &sound, moments, error))
        return false;
    if (!moments->span) {
        memcpy(pivots, squares, bytes);
        for (uint32_t i = 0; i < cols; i++)
            order[i] = i;
    } else if (!fp8_source_read(source, order, bytes, moments->order_offset, true, error) ||
               !fp8_source_read(source, pivots, bytes, moments->pivots_offset, true, error) ||
               !fp8_source_read(source, factors, factor_count(moments) * sizeof *factors,
                                moments->factors_offset, true, error)) {
        return false;
    }
    if (!sound || !are_sizes(pivots, cols) || !is_permutation(order, importance, cols) ||
        (moments->span && !are_factors(factors, moments)))
        return fail_unsound(source, moments->name, error);
    weigh_columns(importance, pivots, order, cols);
    return true;
}
