#include "tests/kernels/sample.h"

#include <stdio.h>

#include "backend/gpu.h"
#include "backend/scaling.h"

// Larger inputs repeat their rows, which is much faster than generating them.
enum { MOST_GENERATED = 1 << 20 };

uint64_t random_bits(uint64_t *state) {
    uint64_t bits = *state += 0x9E3779B97F4A7C15U;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
    return bits ^ bits >> 31;
}

uint32_t random_below(uint64_t *state, uint32_t limit) {
    return (uint32_t)(random_bits(state) % limit);
}

static double random_normal(uint64_t *state) {
    const uint64_t bits = random_bits(state);
    const float radius = sqrtf(-2 * logf((float)((bits >> 40) + 1) * 0x1p-24F));
    const double fine = 1 + (double)(bits >> 24 & 0xFFFF) * 0x1p-40;
    return fine * radius * cosf((float)(bits & 0xFFFFFF) * 0x1.921FB6p-22F);
}

static uint64_t bit_offset(const Fp8View *view, uint32_t row, uint32_t col) {
    const uint64_t index = view->skip + (uint64_t)col * (view->interleaved ? 2 : 1);
    const bool swapped = view->high_first && view->codec.width == 4;
    return row * view->pitch_bytes * 8 + (index ^ swapped) * view->codec.width;
}

static uint64_t code_mask(const Fp8View *view) {
    return UINT64_MAX >> (64 - view->codec.width);
}

uint64_t read_code(const Fp8View *view, uint32_t row, uint32_t col) {
    const uint64_t bit = bit_offset(view, row, col);
    uint64_t word;
    memcpy(&word, view->data + bit / 8, sizeof word);
    return word >> bit % 8 & code_mask(view);
}

void write_code(const Fp8View *view, uint32_t row, uint32_t col, uint64_t code) {
    const uint64_t bit = bit_offset(view, row, col);
    uint64_t word;
    memcpy(&word, view->data + bit / 8, sizeof word);
    word = (word & ~(code_mask(view) << bit % 8)) | (code & code_mask(view)) << bit % 8;
    memcpy(view->data + bit / 8, &word, sizeof word);
}

Fp8View scales_view(const Fp8Scales *scales) {
    return (Fp8View){.data = scales->data,
                     .pitch_bytes = (uint64_t)scales->pitch * scales->codec.width / 8,
                     .codec = scales->codec};
}

uint32_t scale_rows(const Fp8Op *op, const Fp8Scales *scales) {
    return op->rows ? (op->rows - 1 + scales->row_offset) / scales->block_rows + 1 : 0;
}

uint64_t view_bytes(const Fp8Op *op, const Fp8View *view) {
    const Fp8Scales *scales = &view->scales;
    return op->rows * view->pitch_bytes / (view->interleaved ? 2 : 1) +
           (scales->data ? scale_rows(op, scales) * scales_view(scales).pitch_bytes : 0);
}

static uint8_t *take(uint8_t **next, uint64_t bytes) {
    uint8_t *taken = *next;
    *next += ((bytes + FP8_BUFFER_PADDING) / FP8_BUFFER_ALIGNMENT + 1) * FP8_BUFFER_ALIGNMENT;
    return taken;
}

static Fp8View take_view(uint8_t **next, const Sample *sample, Fp8Format format, uint64_t cols) {
    Fp8View view = {.codec = fp8_codec(format), .high_first = sample->high_first};
    view.pitch_bytes = (cols * view.codec.width + 7) / 8;
    view.data = take(next, sample->rows * view.pitch_bytes);
    return view;
}

static uint64_t code_for(const Fp8Codec *codec, double value) {
    uint64_t wide;
    memcpy(&wide, &value, sizeof wide);
    const float narrow = isfinite(value) ? (float)fmax(fmin(value, 3.4e38), -3.4e38) : (float)value;
    return codec->format == FP8_F64
               ? wide
               : fp8_encode_special(codec, fp8_special_codes(codec, FP8_OVERFLOW_SATURATE), narrow,
                                    fp8_round(codec, codec->family, narrow, false, 0).code);
}

static double shape_value(double weight, Data data, uint32_t index, uint64_t *state) {
    const double specials[] = {NAN, INFINITY, -INFINITY};
    switch (data) {
    case DATA_LARGE:
        return weight * 5000;
    case DATA_SPARSE:
        return index / 96 % 3 ? weight * 0 : weight;
    case DATA_HOLES:
        return random_below(state, 300) ? weight : specials[random_below(state, 3)];
    case DATA_TINY:
        return weight * 0x1p-122;
    case DATA_HUGE:
        return weight * 0x1p132;
    case DATA_ZEROS:
        return 0;
    default:
        return weight;
    }
}

static void fill(const Fp8View *view, uint32_t rows, uint32_t cols, Data data, uint64_t *state) {
    const uint32_t generated_rows = MOST_GENERATED / (cols + 1) + 1;
    const double spread = view->codec.width < 16 ? fp8_float(view->codec.max_bits) / 6 : 0.02;
    for (uint32_t row = 0; row < rows && row < generated_rows; row++) {
        const double row_spread = spread * exp(0.3 * random_normal(state));
        uint64_t col_state = cols;
        memset(view->data + row * view->pitch_bytes, 0, view->pitch_bytes);
        for (uint32_t col = 0; col < cols; col++) {
            const double weight =
                random_normal(state) * row_spread * expf(0.4F * (float)random_normal(&col_state));
            const double value = shape_value(weight, data, row * cols + col, state);
            write_code(view, row, col,
                       data == DATA_BITS ? random_bits(state) : code_for(&view->codec, value));
        }
    }
    for (uint32_t row = generated_rows; row < rows; row++)
        memcpy(view->data + row * view->pitch_bytes,
               view->data + (row - generated_rows) * view->pitch_bytes, view->pitch_bytes);
}

static Fp8Scales take_scales(uint8_t **next, const Fp8Op *op, const Grid *grid, float amax) {
    const float global = fp8_scaling_global(fp8_bits(amax), grid->global == OUTER_DIVIDES);
    Fp8Scales scales = {
        .codec = fp8_codec(grid->format),
        .block_rows = grid->rows,
        .block_cols = grid->cols,
        .pitch = op->cols ? (op->cols - 1 + grid->col_offset) / grid->cols + 1 : 0,
        .row_offset = grid->row_offset,
        .col_offset = grid->col_offset,
        .has_global = grid->global != NO_OUTER,
        .global_multiplier = grid->global == OUTER_MULTIPLIES ? global : 1,
        .global_divisor = grid->global == OUTER_DIVIDES ? global : 1,
    };
    scales.data = take(next, scale_rows(op, &scales) * scales_view(&scales).pitch_bytes);
    return scales;
}

// Scales that suit weights, or any bit pattern.
static void fill_scales(const Fp8Op *op, const Fp8View *view, bool any_bits, uint64_t *state) {
    const Fp8View scales = scales_view(&view->scales);
    const double usual = view->scales.has_global ? 100 : 0.05 / fp8_float(view->codec.max_bits);
    for (uint32_t row = 0; row < scale_rows(op, &view->scales); row++)
        for (uint32_t col = 0; col < view->scales.pitch; col++) {
            const double scale = usual * (1 + random_below(state, 1000) / 300.0);
            write_code(&scales, row, col,
                       any_bits ? random_bits(state) : code_for(&scales.codec, scale));
        }
}

static void add_input(Fp8View *view, Room *room, const Fp8Op *op, const Sample *sample,
                      uint64_t *state) {
    const uint32_t cols = sample->interleaved ? 2 * op->cols : sample->skip + op->cols;
    *view = take_view(&room->in, sample, sample->in, cols);
    fill(view, op->rows, cols, sample->data, state);
    view->skip = sample->skip;
    view->interleaved = sample->interleaved;
    if (sample->in_scales.format) {
        view->scales = take_scales(&room->in, op, &sample->in_scales, 0.3F);
        fill_scales(op, view, sample->data == DATA_BITS, state);
    }
}

static Fp8Swiglu swiglu_for(const Sample *sample) {
    const bool clamped = sample->gate == GATE_CLAMPED;
    return (Fp8Swiglu){
        .enabled = true,
        .gated_by_sigmoid = clamped,
        .alpha = clamped ? 1.702F : 1,
        .limit = clamped ? 7 : INFINITY,
        .up_bias = clamped ? 1 : -0.0F,
        .step = fp8_codec(sample->gate == GATE_UNROUNDED ? FP8_F32 : sample->in),
        .result = fp8_codec(sample->in),
    };
}

static void add_statistics(Fp8Op *op, Room *room, uint32_t span, uint64_t *state) {
    const size_t bytes = fp8_statistics_bytes(op->cols, span);
    uint8_t *data = memset(take(&room->in, bytes), 0, bytes);
    uint32_t *order = (uint32_t *)(data + fp8_vector_offset(op->cols, FP8_ORDER));
    const Fp8StatisticsVector sizes[] = {FP8_IMPORTANCE, FP8_MEAN_SQUARES, FP8_PIVOTS};
    op->statistics = (Fp8Statistics){data, op->cols, span, 0};
    for (uint32_t col = 0; col < op->cols; col++) {
        const uint32_t other = random_below(state, col + 1);
        order[col] = order[other];
        order[other] = col;
        for (size_t k = 0; k < sizeof sizes / sizeof *sizes; k++)
            ((float *)(data + fp8_vector_offset(op->cols, sizes[k])))[col] =
                (float)exp(-2 * fabs(random_normal(state)));
    }
    for (uint32_t turn = 0; span && turn < op->cols; turn++)
        for (uint32_t from = turn / span * span; from < turn; from++) {
            uint16_t *tile =
                (uint16_t *)fp8_factor_tile(&op->statistics, from / FP8_PANEL, turn / FP8_PANEL);
            const float factor = (float)random_below(state, 1001) / 5000 - 0.1F;
            tile[from % FP8_PANEL * FP8_PANEL + turn % FP8_PANEL] =
                (uint16_t)(fp8_bits(factor) >> 16);
        }
}

static void add_update(Fp8Op *op, Room *room, const Sample *sample, uint64_t *state) {
    const uint64_t cols = sample->first_col + op->cols;
    const uint64_t count = fp8_up_index(sample->rank, cols, op->rows);
    float *factors = (float *)take(&room->in, count * sizeof *factors);
    for (uint64_t i = 0; i < count; i++)
        factors[i] = (float)random_below(state, 2001) / 9973 - 0.1F;
    op->update =
        (Fp8LowRank){factors, fp8_up_index(sample->rank, cols, 0), sample->rank, sample->first_col};
}

static void add_output(Fp8Op *op, Room *room, const Sample *sample, uint64_t *state) {
    const Grid *grid = &sample->out_scales;
    const bool chosen = op->kind == FP8_OP_QUANTIZE;
    op->out = take_view(&room->out, sample, sample->out, op->cols);
    if (!grid->format)
        return;
    const float amax = sample->data == DATA_TINY   ? 1e-37F
                       : sample->data == DATA_HUGE ? 3e38F
                                                   : 0.5F;
    op->out.scales = take_scales(chosen ? &room->out : &room->in, op, grid, amax);
    const uint64_t rows = grid->rows == WHOLE ? op->rows : grid->rows;
    const uint64_t cols = grid->cols == WHOLE ? op->cols : grid->cols;
    fp8_scaling_prepare(op, sample->rule, rows * cols, sample->search);
    const Fp8View scales = scales_view(&op->out.scales);
    for (uint32_t row = 0; !chosen && row < scale_rows(op, &op->out.scales); row++)
        for (uint32_t col = 0; col < op->out.scales.pitch; col++) {
            const float block_amax = amax / (1 + (float)random_below(state, 1000) / 100);
            write_code(&scales, row, col, fp8_scaling_plain_code(op, fp8_bits(block_amax)));
        }
}

Fp8Op build_sample(Room *room, const Sample *sample) {
    uint64_t state = sample->seed;
    Fp8Op op = {
        .kind = sample->kind,
        .rows = sample->rows,
        .cols = sample->cols,
        .overflow = sample->overflow,
        .measure = true,
        .stochastic = sample->stochastic,
        .noise_key = random_bits(&state),
        .first_index = UINT32_MAX - random_below(&state, 1000), // the lower word will wrap
        .index_pitch = sample->cols + (sample->stochastic ? sample->skip : 0),
    };
    add_input(&op.in, room, &op, sample, &state);
    if (sample->gate)
        op.swiglu = swiglu_for(sample);
    if (sample->interleaved) {
        op.second = op.in;
        op.second.skip = 1;
    } else if (sample->gate || op.kind == FP8_OP_COMPARE) {
        add_input(&op.second, room, &op, sample, &state);
    }
    if (sample->calibrated)
        add_statistics(&op, room, sample->span, &state);
    if (sample->rank)
        add_update(&op, room, sample, &state);
    if (sample->out)
        add_output(&op, room, sample, &state);
    return op;
}

const char *format_name(Fp8Format format) {
#define NAME(name, ...) #name,
    static const char *const names[] = {"none", FP8_FORMAT_LIST(NAME)};
#undef NAME
    return names[format];
}

static void print_side(const char *label, Fp8Format format, const Grid *grid) {
    printf("# %s %s, scales %s per %ux%u, global %d, offset %u,%u\n", label, format_name(format),
           format_name(grid->format), grid->rows, grid->cols, grid->global, grid->row_offset,
           grid->col_offset);
}

void print_sample(const Sample *sample) {
    printf("# kind %d, %ux%u, skip %u, data %d, seed %llu\n", sample->kind, sample->rows,
           sample->cols, sample->skip, sample->data, (unsigned long long)sample->seed);
    if (sample->calibrated)
        printf("# calibrated, span %u\n", sample->span);
    print_side("from", sample->in, &sample->in_scales);
    print_side("to", sample->out, &sample->out_scales);
    printf("# rule %d, overflow %d, gate %d, search %d, stochastic %d, interleaved %d, "
           "high first %d\n",
           sample->rule, sample->overflow, sample->gate, sample->search, sample->stochastic,
           sample->interleaved, sample->high_first);
}
