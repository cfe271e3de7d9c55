#include "layout/metadata.h"

#include <assert.h>

#include "layout/comfyui.h"

enum { STORED_VERSION = 1 };

static const char *write_own(Fp8Arena *arena, const Fp8Weights *weights) {
    // This version has one recipe for a file. A default type of scales may vary, so it is left out.
    Fp8Recipe recipe = *weights->items[0]->recipe;
    if (recipe.scale_format_is_default)
        recipe.scale_format = FP8_NO_FORMAT;
    Fp8Text text = {0};
    Fp8JsonWriter json = {.text = &text};
    fp8_json_open(&json, NULL, '{');
    fp8_json_count(&json, "version", STORED_VERSION);
    fp8_recipe_write_members(&json, &recipe);
    fp8_json_open(&json, "tensors", '{');
    for (size_t i = 0; i < weights->count; i++) {
        const Fp8Weight *weight = weights->items[i];
        assert(weight->recipe->scheme == recipe.scheme &&
               fp8_block_equal(weight->recipe->block, recipe.block));
        fp8_json_open(&json, weight->name, '{');
        fp8_json_string(&json, "dtype", weight->original->name);
        fp8_json_counts(&json, "shape", weight->shape.dims, weight->shape.rank);
        fp8_json_close(&json, '}');
    }
    fp8_json_close(&json, '}');
    fp8_json_close(&json, '}');
    return fp8_text_finish(&text, arena);
}

bool fp8_metadata_write(Fp8Pairs *metadata, Fp8Arena *arena, const Fp8Layout *layout,
                        const Fp8Weights *weights) {
    // Stored version 1 knows no such stacks, and their names tell all.
    const char *own = layout->only_stacks ? "" : write_own(arena, weights);
    return own &&
           (fp8_pairs_get(metadata, "format") ||
            FP8_APPEND(arena, *metadata, (Fp8Pair){"format", "pt"})) &&
           (!*own || FP8_APPEND(arena, *metadata, (Fp8Pair){FP8_OWN_KEY, own})) &&
           (!layout->write_metadata || layout->write_metadata(metadata, arena, weights));
}

bool fp8_metadata_is_on_quantization(const char *key) {
    return fp8_equal(key, FP8_OWN_KEY) || fp8_equal(key, FP8_COMFY_KEY);
}

static bool fail_damaged(Fp8Error *error) {
    return FP8_FAIL(error, "its fp8conv metadata is damaged; quantize the original again");
}

static bool read_own(Fp8OwnEntry *entry, Fp8Arena *arena, const cJSON *json) {
    uint64_t version;
    if (!fp8_json_size(&version, fp8_json_get(json, "version")) || !version)
        return fail_damaged(arena->error);
    if (version > STORED_VERSION)
        return FP8_FAIL(arena->error,
                        "it was written in format version %llu by a newer fp8conv; upgrade fp8conv",
                        (unsigned long long)version);
    Fp8Recipe *recipe = &entry->recipe;
    entry->layout = fp8_layout_named(fp8_json_get_string(json, "layout"));
    recipe->scheme = fp8_scheme_named(fp8_json_get_string(json, "format"));
    const cJSON *tensors = fp8_json_get(json, "tensors");
    if (!entry->layout || entry->layout->only_stacks || !recipe->scheme ||
        !cJSON_IsObject(tensors) ||
        !fp8_block_parse(&recipe->block, fp8_json_get_string(json, "scale")) ||
        !fp8_layout_holds(entry->layout, recipe) ||
        (recipe->scheme->group &&
         !fp8_block_equal(recipe->block, (Fp8Block){1, recipe->scheme->group})))
        return fail_damaged(arena->error);
    recipe->scale_format = recipe->scheme->scale_format;
    FP8_JSON_EACH (item, tensors) {
        Fp8Tensor dense = {.dtype = fp8_dtype_named(fp8_json_get_string(item, "dtype"))};
        if (!dense.dtype || !fp8_dtype_is_wide(dense.dtype) ||
            !fp8_shape_from_json(&dense.shape, fp8_json_get(item, "shape"), arena->error) ||
            !fp8_tensor_size(&dense, arena->error) || !dense.bytes ||
            !fp8_layout_fits_shape(entry->layout, recipe, &dense.shape))
            return fail_damaged(arena->error);
        Fp8Weight *weight = FP8_NEW(arena, Fp8Weight, 1);
        if (!weight || !(weight->name = fp8_arena_string(arena, item->string)) ||
            !FP8_APPEND(arena, entry->weights, weight))
            return false;
        weight->shape = dense.shape;
        weight->original = dense.dtype;
    }
    return true;
}

bool fp8_own_entry_parse(Fp8OwnEntry *entry, Fp8Arena *arena, const char *text) {
    *entry = (Fp8OwnEntry){0};
    cJSON *json;
    const bool ok =
        fp8_json_parse(&json, text, strlen(text), "its fp8conv metadata", arena->error) &&
        read_own(entry, arena, json);
    cJSON_Delete(json);
    return ok;
}
