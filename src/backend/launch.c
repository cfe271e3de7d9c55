#include "backend/launch.h"

#include <string.h>

#include "base/checked.h"
#include "kernels/swiglu.h"

#define QUOTE(name) #name
#define QUOTE_EXPANDED(name) QUOTE(name)
#define KERNEL_ROW(walk, in, out, swiglu)                    \
    {QUOTE_EXPANDED(FP8_KERNEL_NAME(walk, in, out, swiglu)), \
     FP8_WALK_##walk,                                        \
     in,                                                     \
     out,                                                    \
     swiglu,                                                 \
     FP8_KNOWN_NOTHING},
#define KNOWN_ROW(walk, in, out, recipe)                     \
    {QUOTE_EXPANDED(FP8_KERNEL_NAME(walk, in, out, recipe)), \
     FP8_WALK_##walk,                                        \
     in,                                                     \
     out,                                                    \
     FP8_NO_SWIGLU,                                          \
     FP8_KNOWN_##recipe},

const Fp8Kernel fp8_kernels[FP8_KERNEL_COUNT] = {FP8_KERNEL_LIST(KERNEL_ROW)
                                                     FP8_KNOWN_KERNEL_LIST(KNOWN_ROW)};

static uint32_t divide_up(uint64_t n, uint64_t d) {
    return (uint32_t)fp8_divide_up(n, d);
}

static uint32_t smaller(uint32_t a, uint32_t b) {
    return a < b ? a : b;
}

static Fp8Divisor divisor(uint32_t d) {
    uint32_t shift = 31;
    while ((UINT64_C(1) << (shift - 31)) < d)
        shift++;
    return (Fp8Divisor){(uint32_t)((UINT64_C(1) << shift) / d + 1), shift};
}

static uint32_t swiglu_kind(const Fp8Op *op) {
    if (!op->swiglu.enabled)
        return FP8_NO_SWIGLU;
    return fp8_swiglu_is_plain(&op->swiglu) && !op->in.interleaved ? FP8_PLAIN_SWIGLU
                                                                   : FP8_ANY_SWIGLU;
}

static bool find_fast_kernel(Fp8Step *step, Fp8Walk walk, const Fp8Op *op) {
    for (step->kernel = 0; step->kernel < FP8_KERNEL_COUNT; step->kernel++) {
        const Fp8Kernel *kernel = &fp8_kernels[step->kernel];
        if (!kernel->known && kernel->walk == walk && kernel->in_bits == op->in.codec.width &&
            kernel->out_bits == op->out.codec.width && kernel->swiglu == swiglu_kind(op))
            return true;
    }
    return false;
}

static uint32_t fragment_elements(const Fp8Op *op) {
    return FP8_FRAGMENT_ELEMENTS(op->out.codec.width);
}

static uint64_t thread_fragments(Fp8Walk walk, const Fp8Op *op) {
    return FP8_THREAD_FRAGMENTS(walk, op->in.codec.width, op->out.codec.width, op->swiglu.enabled);
}

// The view is an aligned array of fragments, and no fragment has two scales.
static bool is_flat(const Fp8Op *op, const Fp8View *view) {
    const Fp8Scales *scales = &view->scales;
    const uint32_t fragment = fragment_elements(op);
    return op->cols % fragment == 0 && (uintptr_t)view->data % 16 == 0 &&
           fp8_is_contiguous(op, view) && view->codec.family != FP8_FAMILY_EXPONENT &&
           (!scales->data || scales->block_cols >= (uint64_t)op->cols + scales->col_offset ||
            (scales->block_cols % fragment == 0 && scales->col_offset % fragment == 0));
}

// Gate and up alternate through one aligned array.
static bool are_flat_pairs(const Fp8Op *op) {
    Fp8Op doubled = *op;
    doubled.cols *= 2;
    doubled.in.interleaved = false;
    return op->cols % fragment_elements(op) == 0 && op->second.data == op->in.data &&
           op->second.skip == 1 && is_flat(&doubled, &doubled.in);
}

static bool has_fast_swiglu(const Fp8Op *op) {
    const Fp8Format format = op->in.codec.format;
    return op->swiglu.step.format == format && op->swiglu.result.format == format &&
           op->second.codec.format == format && !op->second.scales.data &&
           (op->in.interleaved ? are_flat_pairs(op)
                               : is_flat(op, &op->in) && is_flat(op, &op->second));
}

// Fast kernels scale only narrow sides, and round randomly only to a narrow float.
static bool suits_fast_kernels(const Fp8Op *op) {
    const bool narrow_in = op->in.codec.width < 16;
    const bool narrow_out = op->out.codec.width < 16;
    const bool flat_noise = op->rows == 1 || op->index_pitch == op->cols;
    return (op->swiglu.enabled ? has_fast_swiglu(op) : is_flat(op, &op->in)) &&
           is_flat(op, &op->out) && (narrow_in || !op->in.scales.data) &&
           (narrow_out || !op->out.scales.data) &&
           (!op->stochastic ||
            (narrow_out && flat_noise && op->out.codec.family == FP8_FAMILY_SMALL));
}

static void cover_fragments(Fp8Step *step, Fp8Walk walk, const Fp8Op *op) {
    step->threads = FP8_THREADS;
    step->blocks = divide_up(op->rows * op->cols / fragment_elements(op),
                             FP8_THREADS * thread_fragments(walk, op));
}

static bool has_scales_in_order(const Fp8Op *op, const Fp8Scales *scales) {
    return scales->block_rows == 1 && !scales->row_offset && !scales->col_offset &&
           (uint64_t)scales->pitch * scales->block_cols == op->cols;
}

static void index_scales(Fp8Geometry *geometry, const Fp8Op *op, const Fp8Scales *scales) {
    if (!scales->data)
        return;
    geometry->by_cols = divisor(op->cols);
    geometry->by_block_rows = divisor(scales->block_rows);
    geometry->by_block_cols = divisor(scales->block_cols);
    geometry->scales_in_order = has_scales_in_order(op, scales);
}

static bool plan_fragments(Fp8Step *step, const Fp8Op *op) {
    if (!find_fast_kernel(step, FP8_WALK_FRAGMENTS, op))
        return false;
    cover_fragments(step, FP8_WALK_FRAGMENTS, op);
    index_scales(&step->geometry, op, op->in.scales.data ? &op->in.scales : &op->out.scales);
    return true;
}

static void count_blocks_across(Fp8Geometry *geometry, const Fp8Op *op) {
    geometry->blocks_across = divide_up(op->cols, op->out.scales.block_cols);
    geometry->by_blocks_across = divisor(geometry->blocks_across);
}

// One kernel that chooses the scales and encodes.
static bool plan_fused(Fp8Step *step, const Fp8Op *op) {
    const Fp8Scales *scales = &op->out.scales;
    const uint32_t width = smaller(scales->block_cols, op->cols);
    const uint32_t fragments = width / fragment_elements(op);
    Fp8Geometry *geometry = &step->geometry;
    index_scales(geometry, op, &op->in.scales);
    count_blocks_across(geometry, op);
    geometry->lanes = geometry->block_fragments = fragments;
    geometry->by_block_fragments = divisor(fragments);
    if (scales->block_rows == 1 && FP8_WARP % fragments == 0 && op->cols % width == 0 &&
        scales->pitch == geometry->blocks_across) {
        cover_fragments(step, FP8_WALK_GROUPS, op);
        return find_fast_kernel(step, FP8_WALK_GROUPS, op);
    }
    const uint32_t block_fragments = smaller(scales->block_rows, op->rows) * fragments;
    step->threads =
        divide_up(block_fragments, FP8_WARP * thread_fragments(FP8_WALK_BLOCKS, op)) * FP8_WARP;
    step->blocks = divide_up(op->rows, scales->block_rows) * geometry->blocks_across;
    return step->threads <= FP8_MAX_THREADS && find_fast_kernel(step, FP8_WALK_BLOCKS, op);
}

static Fp8Step scales_step(const Fp8Op *op) {
    const Fp8Scales *scales = &op->out.scales;
    const uint32_t units = smaller(scales->block_rows, op->rows) *
                           divide_up(smaller(scales->block_cols, op->cols), FP8_UNIT);
    uint32_t lanes = 1;
    while (lanes < FP8_THREADS && lanes * FP8_HELD_UNITS < units)
        lanes *= 2;
    Fp8Step step = {.kernel = FP8_KERNEL_SCALES_0_0_0,
                    .threads = lanes > FP8_WARP ? lanes : FP8_THREADS,
                    .geometry = {.lanes = lanes}};
    count_blocks_across(&step.geometry, op);
    const uint32_t blocks = divide_up(op->rows, scales->block_rows) * step.geometry.blocks_across;
    step.blocks = divide_up(blocks, step.threads / lanes);
    return step;
}

static Fp8Step units_step(const Fp8Op *op, uint32_t kernel, uint64_t thread_units) {
    const uint32_t units = op->rows * divide_up(op->cols, FP8_UNIT);
    return (Fp8Step){.kernel = kernel,
                     .blocks = divide_up(units, FP8_THREADS * thread_units),
                     .threads = FP8_THREADS};
}

static Fp8Step feedback_step(const Fp8Op *op) {
    const uint32_t across = divide_up(op->cols, fp8_statistics_span(&op->statistics));
    return (Fp8Step){.kernel = FP8_KERNEL_FEEDBACK_0_0_0,
                     .blocks = divide_up(op->rows, FP8_BAND) * across,
                     .threads = FP8_THREADS,
                     .geometry = {.blocks_across = across}};
}

static Fp8Step merge_step(const Fp8Op *op) {
    const uint32_t strips = divide_up(op->update.first_col % FP8_STRIP + op->cols, FP8_STRIP);
    const uint32_t patches =
        divide_up(op->rows, FP8_PATCH_ROWS) * divide_up(strips, FP8_PATCH_STRIPS);
    return (Fp8Step){.kernel = FP8_KERNEL_MERGE_0_0_0,
                     .blocks = divide_up(patches, FP8_THREADS / FP8_WARP),
                     .threads = FP8_THREADS};
}

static bool assumptions_hold(const Fp8Kernel *kernel, const Fp8Op *op) {
    union {
        Fp8Op op;
        uint8_t bytes[sizeof *op];
    } assumed;
    memcpy(assumed.bytes, op, sizeof *op);
    fp8_assume(&assumed.op, kernel->in_bits, kernel->known);
    return memcmp(assumed.bytes, (const uint8_t *)op, sizeof *op) == 0;
}

// Smaller blocks of input would not repay their tables.
static bool plan_recoding(Fp8Step *step, const Fp8Op *op) {
    const Fp8Scales *in = &op->in.scales;
    const uint32_t fragments = smaller(in->block_cols, op->cols) / fragment_elements(op);
    const uint32_t block_fragments = smaller(in->block_rows, op->rows) * fragments;
    if (!in->data || in->col_offset || op->overflow == FP8_OVERFLOW_NONFINITE ||
        block_fragments < FP8_RECODE_THREADS ||
        (uint64_t)op->out.scales.pitch * fragment_elements(op) != op->cols ||
        !assumptions_hold(&fp8_kernels[FP8_KERNEL_RECODE_8_4_NVFP4], op))
        return false;
    const uint32_t across = divide_up(op->cols, in->block_cols);
    const uint32_t parts =
        divide_up(block_fragments, (uint64_t)FP8_RECODE_THREADS * FP8_RECODED_FRAGMENTS);
    *step = (Fp8Step){.kernel = FP8_KERNEL_RECODE_8_4_NVFP4,
                      .blocks = divide_up((uint64_t)op->rows + in->row_offset, in->block_rows) *
                                across * parts,
                      .threads = FP8_RECODE_THREADS,
                      .geometry = {.lanes = parts,
                                   .blocks_across = across,
                                   .block_fragments = fragments,
                                   .by_blocks_across = divisor(across),
                                   .by_block_fragments = divisor(fragments)}};
    return true;
}

static void add_step(Fp8Steps *steps, Fp8Step step, const Fp8Op *op) {
    const Fp8Walk walk = fp8_kernels[step.kernel].walk;
    for (uint32_t i = 0; i < FP8_KERNEL_COUNT; i++)
        if (fp8_kernels[i].known && fp8_kernels[i].walk == walk &&
            assumptions_hold(&fp8_kernels[i], op))
            step.kernel = i;
    steps->steps[steps->count++] = step;
}

void fp8_launch_plan(Fp8Steps *steps, const Fp8Op *op, bool may_be_fast) {
    steps->count = 0;
    if (!op->rows || !op->cols)
        return;
    if (op->kind == FP8_OP_SEARCH) {
        steps->steps[steps->count++] = units_step(op, FP8_KERNEL_SEARCH_0_0_0, FP8_HELD_UNITS);
        return;
    }
    if (op->kind == FP8_OP_MERGE) {
        steps->steps[steps->count++] = merge_step(op);
        return;
    }
    const bool fast = may_be_fast && !op->statistics.data && suits_fast_kernels(op);
    const bool chooses = op->kind == FP8_OP_QUANTIZE;
    Fp8Step step = {0};
    if (!(chooses && fast && !op->choice.candidates &&
          (plan_recoding(&step, op) || plan_fused(&step, op)))) {
        if (chooses)
            add_step(steps, scales_step(op), op);
        if (op->statistics.data)
            step = feedback_step(op);
        else if (!(fast && plan_fragments(&step, op)))
            step = units_step(op, FP8_KERNEL_UNITS_0_0_0, 1);
    }
    add_step(steps, step, op);
}

bool fp8_launch_is_fast(const Fp8Steps *steps) {
    return steps->count &&
           fp8_kernels[steps->steps[steps->count - 1].kernel].walk >= FP8_WALK_FRAGMENTS;
}
