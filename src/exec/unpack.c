#include "exec/unpack.h"

#include "base/checked.h"
#include "core/stats.h"
#include "io/source.h"

enum {
    RUN = 32,                 // so many elements fill whole words at any width
    MOST_WORDS = 8,           // in a run
    TILE_COLS = 512,          // RUN rows of these are unpacked at a time
    LARGEST_GAP_BYTES = 2048, // cheaper to read than to pass over with another system call
    SMALLEST_BOUNCE_BYTES = 16 << 10,
    LARGEST_BOUNCE_BYTES = 128 << 10,
    USUAL_SMALLEST_GROUP = 16,
    ALIGNMENT = 64,
};

// A rectangle of a grid in memory, still as it is stored: in units, which are words or elements.
typedef struct {
    const Fp8Grid *grid;
    Fp8Rectangle units;
    size_t unit_bytes, row_step, col_step;
    uint8_t *bytes;
} Patch;

typedef uint8_t Tile[RUN][TILE_COLS];

typedef struct {
    const Fp8Packing *packing;
    Fp8Rectangle blocks; // that the rectangle needs
    size_t window;       // how many columns of those are held at a time
    size_t bounce_bytes; // for reading several lines at once
    // Offsets in the scratch memory.
    size_t order, scales, zeros, parameters, codes, bounce, end;
} Job;

// Scales and zeros of a window of blocks, by rows.
typedef struct {
    Fp8Rectangle blocks;
    float *scales, *zeros;
} Table;

static void to_words(uint64_t *first, size_t *count, uint32_t bits) {
    *count = (fp8_divide_up(*first + *count, RUN) - *first / RUN) * bits;
    *first = *first / RUN * bits;
}

static Patch patch_of(const Fp8Grid *grid, Fp8Rectangle units) {
    if (grid->weave.axis == FP8_PACKS_ROWS)
        to_words(&units.row, &units.rows, grid->bits);
    else if (grid->weave.axis == FP8_PACKS_COLS)
        to_words(&units.col, &units.cols, grid->bits);
    const size_t size = grid->weave.axis ? sizeof(uint32_t) : grid->bits / 8;
    return grid->weave.transposed ? (Patch){grid, units, size, size, size * units.rows, NULL}
                                  : (Patch){grid, units, size, size * units.cols, size, NULL};
}

// The most that a patch of this size takes, wherever it lies.
static size_t patch_bytes(const Fp8Grid *grid, size_t rows, size_t cols) {
    const Patch patch = patch_of(grid, (Fp8Rectangle){RUN - 1, RUN - 1, rows, cols});
    return patch.units.rows * patch.units.cols * patch.unit_bytes;
}

static size_t reserve(Job *job, size_t bytes) {
    const size_t offset = job->end;
    job->end += fp8_round_up(bytes, ALIGNMENT);
    return offset;
}

static Job job_for(const Fp8Packing *packing, Fp8Rectangle whole) {
    const Fp8Block block = packing->block;
    Job job = {packing, .blocks = {.row = whole.row / block.rows, .col = whole.col / block.cols}};
    Fp8Rectangle *blocks = &job.blocks;
    blocks->rows = fp8_divide_up(whole.row + whole.rows, block.rows) - blocks->row;
    blocks->cols = fp8_divide_up(whole.col + whole.cols, block.cols) - blocks->col;
    if (packing->order && packing->may_reorder)
        *blocks = (Fp8Rectangle){blocks->row, 0, blocks->rows, packing->scales.cols};
    job.window = fp8_min(blocks->cols, whole.cols / USUAL_SMALLEST_GROUP + 2);
    job.bounce_bytes =
        fp8_min(LARGEST_BOUNCE_BYTES, fp8_max(SMALLEST_BOUNCE_BYTES, whole.rows * whole.cols));
    job.order = reserve(&job, packing->order ? whole.cols * sizeof(uint32_t) : 0);
    job.scales = reserve(&job, blocks->rows * job.window * sizeof(float));
    job.zeros = reserve(&job, blocks->rows * job.window * sizeof(float));
    job.parameters = reserve(&job, fp8_max(patch_bytes(&packing->scales, blocks->rows, job.window),
                                           patch_bytes(&packing->zeros, blocks->rows, job.window)));
    job.codes = reserve(&job, patch_bytes(&packing->codes, whole.rows, whole.cols));
    job.bounce = reserve(&job, job.bounce_bytes);
    return job;
}

size_t fp8_unpack_scratch_bytes(const Fp8Packing *packing, Fp8Rectangle whole) {
    return job_for(packing, whole).end;
}

// Words past the tensor's edge are left as they are, since they hold no element.
static bool load(const Patch *patch, uint8_t *bounce, size_t bounce_bytes, Fp8Error *error) {
    const Fp8Tensor *tensor = patch->grid->tensor;
    const Fp8Shape shape = fp8_grid_shape(patch->grid);
    const Fp8Rectangle units = patch->units;
    const Fp8Rectangle stored = patch->grid->weave.transposed
                                    ? (Fp8Rectangle){units.col, units.row, units.cols, units.rows}
                                    : units;
    const size_t lines = fp8_min(stored.rows, shape.dims[0] - stored.row);
    const size_t bytes = fp8_min(stored.cols, shape.dims[1] - stored.col) * patch->unit_bytes;
    const size_t pitch = stored.cols * patch->unit_bytes;
    const uint64_t stride = shape.dims[1] * patch->unit_bytes;
    const uint64_t offset = tensor->offset + stored.row * stride + stored.col * patch->unit_bytes;
    Fp8Source *source = tensor->file->source;
    if (bytes == stride && bytes == pitch)
        return fp8_source_read(source, patch->bytes, lines * bytes, offset, true, error);
    const size_t at_once =
        stride - bytes > LARGEST_GAP_BYTES ? 1 : fp8_max(1, bounce_bytes / stride);
    for (size_t line = 0; line < lines; line += at_once) {
        const size_t count = fp8_min(at_once, lines - line);
        uint8_t *to = patch->bytes + line * pitch;
        if (!fp8_source_read(source, count > 1 ? bounce : to, (count - 1) * stride + bytes,
                             offset + line * stride, true, error))
            return false;
        for (size_t i = 0; count > 1 && i < count; i++)
            memcpy(to + i * pitch, bounce + i * stride, bytes);
    }
    return true;
}

// The lowest 32 bits, in eight fields of 4, as eight bytes.
static uint64_t spread_nibbles(uint64_t word) {
    word = (word | word << 16) & UINT64_C(0x0000FFFF0000FFFF);
    word = (word | word << 8) & UINT64_C(0x00FF00FF00FF00FF);
    return (word | word << 4) & UINT64_C(0x0F0F0F0F0F0F0F0F);
}

// `next` is the word after the one in which the field starts.
FP8_INLINE uint8_t field_of(uint32_t word, uint32_t next, uint32_t bit, uint32_t bits) {
    const uint32_t rest = bit % 32 + bits > 32 ? next << (32 - bit % 32) : 0;
    return (uint8_t)((word >> bit % 32 | rest) & ((1U << bits) - 1));
}

FP8_INLINE void unpack_run(uint8_t *restrict to, const uint8_t *restrict from, size_t step,
                           uint32_t bits) {
    uint32_t words[MOST_WORDS + 1] = {0};
    for (uint32_t i = 0; i < bits; i++)
        memcpy(&words[i], from + i * step, sizeof *words);
    if (bits == 8) {
        memcpy(to, words, RUN);
    } else if (bits == 4) {
        for (size_t i = 0; i < 4; i++)
            memcpy(to + 8 * i, (const uint64_t[]){spread_nibbles(words[i])}, 8);
    } else {
#pragma GCC unroll 32
        for (uint32_t i = 0; i < RUN; i++)
            to[i] = field_of(words[i * bits / 32], words[i * bits / 32 + 1], i * bits, bits);
    }
}

FP8_INLINE void unpack_cols(Tile tile, const Patch *patch, Fp8Rectangle part, uint32_t bits) {
    const size_t row_step = patch->row_step;
    const size_t col_step = patch->col_step;
    for (uint64_t run = part.col / RUN; run * RUN < part.col + part.cols; run++) {
        const uint8_t *from = patch->bytes + (part.row - patch->units.row) * row_step +
                              (run * bits - patch->units.col) * col_step;
        for (size_t row = 0; row < part.rows; row++)
            unpack_run(&tile[part.row % RUN + row][run * RUN % TILE_COLS], from + row * row_step,
                       col_step, bits);
    }
}

// With the words of neighbouring columns side by side, each row is one shift of them all.
static void unpack_rows(Tile tile, const Patch *patch, Fp8Rectangle part) {
    const uint32_t bits = patch->grid->bits;
    const uint8_t *from = patch->bytes +
                          (part.row / RUN * bits - patch->units.row) * patch->row_step +
                          (part.col - patch->units.col) * patch->col_step;
    uint32_t words[MOST_WORDS][TILE_COLS];
    for (uint32_t i = 0; i < bits; i++)
        for (size_t col = 0; col < part.cols; col++)
            memcpy(&words[i][col], from + i * patch->row_step + col * patch->col_step,
                   sizeof **words);
    for (uint32_t row = part.row % RUN; row < part.row % RUN + part.rows; row++) {
        const uint32_t place =
            patch->grid->weave.evens_first ? row / 8 * 8 + row % 8 / 2 + row % 2 * 4 : row;
        const uint32_t *first = words[place * bits / 32];
        const uint32_t *last = words[(place * bits + bits - 1) / 32];
        uint8_t *to = &tile[row][part.col % TILE_COLS];
        for (size_t col = 0; col < part.cols; col++)
            // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): a run has `bits` words
            to[col] = field_of(first[col], last[col], place * bits, bits);
    }
}

static const uint8_t *unit_at(const Patch *patch, uint64_t row, uint64_t col) {
    return patch->bytes + (row - patch->units.row) * patch->row_step +
           (col - patch->units.col) * patch->col_step;
}

// Tiles cover the grid from its corner, and `part` lies in one. Signed bytes come out 128 higher.
static void unpack_tile(Tile tile, const Patch *patch, Fp8Rectangle part) {
    const Fp8Grid *grid = patch->grid;
    if (!grid->weave.axis) {
        for (uint64_t row = part.row; row < part.row + part.rows; row++)
            for (uint64_t col = part.col; col < part.col + part.cols; col++)
                tile[row % RUN][col % TILE_COLS] = *unit_at(patch, row, col) ^ 0x80;
    } else if (grid->weave.axis == FP8_PACKS_ROWS) {
        unpack_rows(tile, patch, part);
    } else if (grid->bits == 4) { // constant widths make constant shifts
        unpack_cols(tile, patch, part, 4);
    } else if (grid->bits == 8) {
        unpack_cols(tile, patch, part, 8);
    } else if (grid->bits == 3) {
        unpack_cols(tile, patch, part, 3);
    } else if (grid->bits == 2) {
        unpack_cols(tile, patch, part, 2);
    } else {
        unpack_cols(tile, patch, part, grid->bits);
    }
}

// Moves to the next part of `whole` that lies in one tile. Start with a zeroed `part`.
static bool next_part(Fp8Rectangle *part, Fp8Rectangle whole) {
    part->col += part->cols;
    if (!part->rows || part->col == whole.col + whole.cols) {
        part->row = part->rows ? part->row + part->rows : whole.row;
        part->col = whole.col;
    }
    part->rows = fp8_min(RUN - part->row % RUN, whole.row + whole.rows - part->row);
    part->cols = fp8_min(TILE_COLS - part->col % TILE_COLS, whole.col + whole.cols - part->col);
    return part->rows;
}

static void decode_scales(const Table *table, const Patch *patch) {
    const Fp8Codec codec = fp8_codec(patch->grid->tensor->dtype->format);
    const Fp8Rectangle blocks = table->blocks;
    float *to = table->scales;
    for (uint64_t row = blocks.row; row < blocks.row + blocks.rows; row++)
        for (uint64_t col = blocks.col; col < blocks.col + blocks.cols; col++)
            *to++ =
                fp8_decode(&codec, codec.family,
                           (uint32_t)fp8_load_le(unit_at(patch, row, col), (int)patch->unit_bytes));
}

static void decode_zeros(const Table *table, const Patch *patch, const Fp8Packing *packing) {
    const Fp8Rectangle blocks = table->blocks;
    const uint32_t mask = (1U << patch->grid->bits) - 1;
    const size_t units = patch->units.rows * patch->units.cols;
    for (size_t i = 0; packing->zero_rule == FP8_ZEROS_LESS_ONE_IN_WORD && i < units; i++)
        fp8_store_le(patch->bytes + 4 * i, fp8_load_le(patch->bytes + 4 * i, 4) + UINT32_MAX / mask,
                     4);
    const uint32_t added = packing->zero_rule == FP8_ZEROS_LESS_ONE;
    // Zeros in whole bytes may go with narrower codes.
    const int shift = (1 << packing->codes.bits) / 2 - (1 << patch->grid->bits) / 2;
    Tile tile;
    for (Fp8Rectangle part = {0}; next_part(&part, blocks);) {
        unpack_tile(tile, patch, part);
        for (uint64_t row = part.row; row < part.row + part.rows; row++)
            for (uint64_t col = part.col; col < part.col + part.cols; col++)
                table->zeros[(row - blocks.row) * blocks.cols + col - blocks.col] =
                    (float)((int)((tile[row % RUN][col % TILE_COLS] + added) & mask) + shift);
    }
}

static bool fill_table(const Table *table, const Job *job, uint8_t *scratch, Fp8Error *error) {
    const Fp8Packing *packing = job->packing;
    Patch patch = patch_of(&packing->scales, table->blocks);
    patch.bytes = scratch + job->parameters;
    if (!load(&patch, scratch + job->bounce, job->bounce_bytes, error))
        return false;
    decode_scales(table, &patch);
    const size_t count = table->blocks.rows * table->blocks.cols;
    const float middle = (float)(1U << (packing->codes.bits - 1));
    if (!packing->zeros.tensor) {
        for (size_t i = 0; i < count; i++)
            table->zeros[i] = middle;
        return true;
    }
    patch = patch_of(&packing->zeros, table->blocks);
    patch.bytes = scratch + job->parameters;
    if (!load(&patch, scratch + job->bounce, job->bounce_bytes, error))
        return false;
    decode_zeros(table, &patch, packing);
    for (size_t i = 0; packing->is_symmetric && i < count; i++)
        if (table->zeros[i] != middle)
            return fp8_packing_fail_asymmetric(packing, error);
    return true;
}

// Writes those values of a part of one row whose groups the table has. `groups` may be NULL.
static void scale_row(float *restrict values, const uint8_t *restrict codes, Fp8Rectangle part,
                      const Table *table, Fp8Block block, const uint32_t *groups) {
    const Fp8Rectangle blocks = table->blocks;
    const size_t first = (part.row / block.rows - blocks.row) * blocks.cols;
    const float *scales = table->scales + first;
    const float *zeros = table->zeros + first;
    for (size_t i = 0; groups && i < part.cols; i++) {
        const uint64_t at = groups[i] - blocks.col;
        if (at < blocks.cols)
            values[i] = ((float)codes[i] - zeros[at]) * scales[at];
    }
    uint64_t group = part.col / block.cols;
    for (size_t i = 0; !groups && i < part.cols; group++) {
        const size_t end = fp8_min(part.cols, (group + 1) * block.cols - part.col);
        const uint64_t at = group - blocks.col;
        for (size_t k = i; at < blocks.cols && k < end; k++)
            values[k] = ((float)codes[k] - zeros[at]) * scales[at];
        i = end;
    }
}

bool fp8_unpack(float *values, const Fp8Packing *packing, Fp8Rectangle whole, uint8_t *scratch,
                Fp8Error *error) {
    const Job job = job_for(packing, whole);
    const Fp8Tensor *order = packing->order;
    uint32_t *groups = (uint32_t *)(scratch + job.order);
    Patch codes = patch_of(&packing->codes, whole);
    codes.bytes = scratch + job.codes;
    if ((order && !(fp8_source_read(order->file->source, groups, whole.cols * sizeof *groups,
                                    order->offset + whole.col * sizeof *groups, true, error) &&
                    fp8_packing_check_order(packing, groups, whole.col, whole.cols, error))) ||
        !load(&codes, scratch + job.bounce, job.bounce_bytes, error))
        return false;
    // Looking up each column's group is slow, and most orders change nothing.
    const bool is_reordered =
        order && !fp8_packing_keeps_order(packing, groups, whole.col, whole.cols);

    Table table = {job.blocks, (float *)(scratch + job.scales), (float *)(scratch + job.zeros)};
    Tile tile;
    for (size_t done = 0; done < job.blocks.cols; done += job.window) {
        table.blocks.col = job.blocks.col + done;
        table.blocks.cols = fp8_min(job.window, job.blocks.cols - done);
        if (!fill_table(&table, &job, scratch, error))
            return false;
        for (Fp8Rectangle part = {0}; next_part(&part, whole);) {
            const size_t col = part.col - whole.col;
            unpack_tile(tile, &codes, part);
            for (uint64_t row = part.row; row < part.row + part.rows; row++)
                scale_row(values + (row - whole.row) * whole.cols + col,
                          &tile[row % RUN][part.col % TILE_COLS],
                          (Fp8Rectangle){row, part.col, 1, part.cols}, &table, packing->block,
                          is_reordered ? groups + col : NULL);
        }
    }
    return true;
}
