#include "core/recipe.h"

#include <ctype.h>
#include <inttypes.h>
#include <strings.h>

#include "base/checked.h"
#include "base/names.h"

static const Fp8Scheme schemes[] = {
    {.name = "e4m3", .element = FP8_E4M3},         {.name = "e5m2", .element = FP8_E5M2},
    {.name = "e4m3fnuz", .element = FP8_E4M3FNUZ}, {.name = "e5m2fnuz", .element = FP8_E5M2FNUZ},
    {.name = "e4m7", .element = FP8_E4M7},         {.name = "e3m2", .element = FP8_E3M2},
    {.name = "e2m3", .element = FP8_E2M3},         {.name = "e2m1", .element = FP8_E2M1},
    {.name = "int8", .element = FP8_INT8},         {.name = "int4", .element = FP8_INT4},
    {"mxfp8", FP8_E4M3, 32, FP8_E8M0, false},      {"mxfp6", FP8_E2M3, 32, FP8_E8M0, false},
    {"mxfp4", FP8_E2M1, 32, FP8_E8M0, false},      {"nvfp4", FP8_E2M1, 16, FP8_E4M3, true},
};

const Fp8Recipe fp8_no_recipe = {0};

const Fp8Recipe *fp8_recipe_keep(Fp8Arena *arena, const Fp8Recipe *recipe) {
    return fp8_arena_constant(arena, recipe, sizeof *recipe);
}

const Fp8Scheme *fp8_scheme_named(const char *name) {
    const Fp8Dtype *dtype = fp8_dtype_named(name);
    for (size_t i = 0; i < FP8_COUNT(schemes); i++)
        if (strcasecmp(name, schemes[i].name) == 0 ||
            (dtype && dtype->format == schemes[i].element && !schemes[i].group))
            return &schemes[i];
    return NULL;
}

const Fp8Scheme *fp8_scheme_fixing(Fp8Format element, Fp8Block block, Fp8Format scale_format) {
    for (const Fp8Scheme *scheme = schemes; scheme < schemes + FP8_COUNT(schemes); scheme++)
        if (scheme->group && scheme->element == element && scheme->scale_format == scale_format &&
            fp8_block_equal(block, (Fp8Block){1, scheme->group}))
            return scheme;
    return NULL;
}

bool fp8_parse_count(uint64_t *count, const char **cursor) {
    const char *first = *cursor;
    for (*count = 0; isdigit((unsigned char)**cursor); ++*cursor)
        if (__builtin_mul_overflow(*count, 10, count) ||
            __builtin_add_overflow(*count, **cursor - '0', count))
            return false;
    return *cursor != first;
}

static bool parse_extent(uint64_t *extent, const char **cursor) {
    return fp8_parse_count(extent, cursor) && *extent > 0 && *extent < FP8_MAX_SIZE;
}

bool fp8_block_parse(Fp8Block *block, const char *text) {
    if (strncasecmp(text, "group:", 6) == 0) {
        text += 6;
        block->rows = 1;
        return parse_extent(&block->cols, &text) && !*text;
    }
    if (strncasecmp(text, "block:", 6) == 0) {
        text += 6;
        return parse_extent(&block->rows, &text) && tolower((unsigned char)*text++) == 'x' &&
               parse_extent(&block->cols, &text) && !*text;
    }
    *block = !strcasecmp(text, "row") || !strcasecmp(text, "channel") ? FP8_PER_ROW
             : !strcasecmp(text, "tensor")                            ? FP8_PER_TENSOR
             : !strcasecmp(text, "block")                             ? FP8_USUAL_BLOCK
                                                                      : (Fp8Block){0, 0};
    return block->rows != 0;
}

Fp8Label fp8_block_label(Fp8Block block) {
    if (block.cols == FP8_ALL)
        return fp8_label(block.rows == 1 ? "row" : "tensor");
    if (block.rows == 1)
        return fp8_label("group:%" PRIu64, block.cols);
    return fp8_label("block:%" PRIu64 "x%" PRIu64, block.rows, block.cols);
}

bool fp8_recipe_takes_input_scale(const Fp8Recipe *recipe) {
    return recipe->scheme->has_global ||
           (fp8_equal(recipe->scheme->name, "e4m3") &&
            (!recipe->block.rows || fp8_block_equal(recipe->block, FP8_PER_ROW) ||
             fp8_block_equal(recipe->block, FP8_PER_TENSOR)));
}

const char *fp8_recipe_calibrated_option(const Fp8Recipe *recipe) {
    return recipe->has_input_scale    ? "--activations static"
           : recipe->has_cache_scales ? "--kv-cache fp8"
                                      : NULL;
}

Fp8Label fp8_recipe_label(const Fp8Recipe *recipe) {
    if (recipe->scheme->group)
        return fp8_label("%s", recipe->scheme->name);
    return fp8_label("%s per %s", recipe->scheme->name, fp8_block_label(recipe->block).text);
}

void fp8_recipe_write_members(Fp8JsonWriter *json, const Fp8Recipe *recipe) {
    fp8_json_string(json, "format", recipe->scheme->name);
    if (recipe->block.rows)
        fp8_json_string(json, "scale", fp8_block_label(recipe->block).text);
    if (recipe->scale_format)
        fp8_json_string(json, "scale_type",
                        recipe->power_of_two ? "pow2" : fp8_dtype_of(recipe->scale_format)->name);
    if (recipe->layout)
        fp8_json_string(json, "layout", recipe->layout);
    fp8_json_string(json, "round", recipe->stochastic ? "stochastic" : "nearest");
    fp8_json_count(json, "seed", recipe->seed);
    fp8_json_bool(json, "search", recipe->search);
    if (recipe->has_input_scale)
        fp8_json_string(json, "activations", "static");
    if (recipe->has_cache_scales)
        fp8_json_string(json, "kv_cache", "fp8");
}
