// How to quantize: the element format, what shares a scale, and how scales are stored.
#pragma once

#include "base/json_writer.h"
#include "core/dtype.h"

#define FP8_ALL UINT64_MAX

// The elements that share a scale. {0, 0} is "not chosen yet".
typedef struct {
    uint64_t rows, cols;
} Fp8Block;

#define FP8_PER_TENSOR ((Fp8Block){FP8_ALL, FP8_ALL})
#define FP8_PER_ROW ((Fp8Block){1, FP8_ALL})
#define FP8_USUAL_BLOCK ((Fp8Block){128, 128})

// With the one between them, the groups for which engines have INT4 kernels.
enum { FP8_SMALLEST_INT4_GROUP = 32, FP8_LARGEST_INT4_GROUP = 128 };

// A value of --format.
typedef struct {
    const char *name;
    Fp8Format element;
    // For formats that fix their own scales; else 0.
    uint32_t group;
    Fp8Format scale_format;
    bool has_global;
} Fp8Scheme;

// fp8_recipe_keep compares its bytes, so it has no padding.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"
typedef struct {
    const Fp8Scheme *scheme;
    Fp8Block block;
    Fp8Format scale_format;       // FP8_NO_FORMAT leaves it to the layout
    bool scale_format_is_default; // the layout chose it
    bool power_of_two;
    bool search, stochastic;
    bool has_input_scale, has_cache_scales; // --activations static; --kv-cache fp8
    uint8_t reserved[6];
    const char *layout;
    uint64_t seed;
} Fp8Recipe;
#pragma GCC diagnostic pop

extern const Fp8Recipe fp8_no_recipe; // it has no scheme

// A lasting copy, which the many weights in one recipe share. NULL if memory ran out.
const Fp8Recipe *fp8_recipe_keep(Fp8Arena *arena, const Fp8Recipe *recipe);

const Fp8Scheme *fp8_scheme_named(const char *name); // also by a type's alias; NULL if unknown

// The format that fixes such scales for such elements; else NULL.
const Fp8Scheme *fp8_scheme_fixing(Fp8Format element, Fp8Block block, Fp8Format scale_format);

bool fp8_block_parse(Fp8Block *block, const char *text); // a value of --scale
Fp8Label fp8_block_label(Fp8Block block);

static inline bool fp8_block_equal(Fp8Block a, Fp8Block b) {
    return a.rows == b.rows && a.cols == b.cols;
}

static inline bool fp8_block_is_group(Fp8Block block) {
    return block.rows == 1 && block.cols != FP8_ALL;
}

// Whether a reader sees no difference, but for the type of wide scales.
static inline bool fp8_recipes_alike(const Fp8Recipe *a, const Fp8Recipe *b) {
    return a->scheme == b->scheme && fp8_block_equal(a->block, b->block);
}

// Whether engines have a scheme for such weights with a stored scale for their input.
bool fp8_recipe_takes_input_scale(const Fp8Recipe *recipe);

// The option by which it asks for calibrated scales; NULL if it asks for none.
const char *fp8_recipe_calibrated_option(const Fp8Recipe *recipe);

Fp8Label fp8_recipe_label(const Fp8Recipe *recipe);
void fp8_recipe_write_members(Fp8JsonWriter *json, const Fp8Recipe *recipe);

// Reads decimal digits, and nothing else, at the cursor and moves it past them.
bool fp8_parse_count(uint64_t *count, const char **cursor);
