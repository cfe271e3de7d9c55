#include "layout/metadata.h"

#include "base/json_edit.h"
#include "layout/comfyui.h"
#include "layout/torchao.h"

// The first has one recipe in a file, no integers, and MXFP6 only in the layout native.
enum { FIRST_VERSION = 1, STORED_VERSION = 2 };

// A default type of scales may vary, so it is left out.
static void write_recipe(Fp8JsonWriter *json, Fp8Recipe recipe) {
    if (recipe.scale_format_is_default)
        recipe.scale_format = FP8_NO_FORMAT;
    fp8_recipe_write_members(json, &recipe);
}

// Returns whether all have the usual recipe.
static bool write_tensors(Fp8JsonWriter *json, const char *key, const Fp8Weights *weights,
                          const Fp8Recipe *usual) {
    bool are_usual = true;
    fp8_json_open(json, key, '{');
    for (size_t i = 0; i < weights->count; i++) {
        const Fp8Weight *weight = weights->items[i];
        fp8_json_open(json, weight->name, '{');
        fp8_json_string(json, "dtype", weight->original->name);
        fp8_json_counts(json, "shape", weight->shape->dims, weight->shape->rank);
        if (!fp8_recipes_alike(weight->recipe, usual)) {
            fp8_json_string(json, "format", weight->recipe->scheme->name);
            fp8_json_string(json, "scale", fp8_block_label(weight->recipe->block).text);
            are_usual = false;
        }
        fp8_json_close(json, '}');
    }
    fp8_json_close(json, '}');
    return are_usual;
}

static const char *write_own(Fp8Arena *arena, const Fp8Weights *weights) {
    const Fp8Recipe *first = weights->items[0]->recipe;
    Fp8Recipe usual = *first;
    bool fits_first =
        !fp8_format_is_integer(first->scheme->element) &&
        (first->scheme->element != FP8_E2M3 || fp8_equal(first->layout, fp8_native.name));
    for (size_t i = 0; i < weights->count; i++) {
        fits_first &= fp8_recipes_alike(weights->items[i]->recipe, first);
        usual.has_input_scale |= weights->items[i]->recipe->has_input_scale;
    }
    Fp8Text text = {0};
    Fp8JsonWriter json = {.text = &text};
    fp8_json_open(&json, NULL, '{');
    fp8_json_count(&json, "version", fits_first ? FIRST_VERSION : STORED_VERSION);
    write_recipe(&json, usual);
    (void)write_tensors(&json, "tensors", weights, first);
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

bool fp8_metadata_is_on_quantization(const Fp8Pairs *metadata, Fp8Pair entry) {
    return fp8_equal(entry.key, FP8_OWN_KEY) || fp8_equal(entry.key, FP8_COMFY_KEY) ||
           fp8_torchao_owns_entry(metadata, entry);
}

static const char *remove_widened(void *widened, const Fp8JsonPlace *place) {
    const bool is_module = !place->parent->parent
                               ? cJSON_IsObject(place->value) && !fp8_equal(place->key, "layers")
                               : fp8_equal(place->parent->key, "layers");
    return is_module && fp8_names_get_joined(widened, place->key, strlen(place->key), ".weight")
               ? FP8_JSON_REMOVED
               : NULL;
}

const char *fp8_module_map_without(Fp8Arena *arena, const char *text, const cJSON *json,
                                   const Fp8Names *widened) {
    return fp8_json_edit_all(arena, text, json, remove_widened, (void *)widened);
}

const char *fp8_metadata_without(Fp8Arena *arena, Fp8Pair entry, const Fp8Names *widened) {
    if (fp8_names_get(widened, entry.key) && fp8_torchao_names_a_class(entry))
        return FP8_TORCHAO_WIDE;
    if (!widened->count || !fp8_equal(entry.key, FP8_COMFY_KEY))
        return entry.value;
    cJSON *json = NULL;
    const char *text =
        fp8_json_parse(&json, entry.value, strlen(entry.value), FP8_COMFY_KEY, arena->error)
            ? fp8_module_map_without(arena, entry.value, json, widened)
            : NULL;
    cJSON_Delete(json);
    return text;
}

static bool fail_damaged(Fp8Error *error) {
    return FP8_FAIL(error, "its fp8conv metadata is damaged; quantize the original again");
}

// Leaves out the type of wide scales, which each scale tensor tells.
static const Fp8Recipe *read_recipe(Fp8Arena *arena, const Fp8Layout *layout, const cJSON *json) {
    Fp8Recipe *recipe = FP8_NEW(arena, Fp8Recipe, 1);
    if (!recipe)
        return NULL;
    const Fp8Scheme *scheme = recipe->scheme =
        fp8_scheme_named(fp8_json_get_string(json, "format"));
    if (!scheme || !fp8_block_parse(&recipe->block, fp8_json_get_string(json, "scale")) ||
        !fp8_layout_holds(layout, recipe) ||
        (scheme->group && !fp8_block_equal(recipe->block, (Fp8Block){1, scheme->group}))) {
        (void)fail_damaged(arena->error);
        return NULL;
    }
    recipe->scale_format = scheme->scale_format;
    return recipe;
}

static bool read_own(Fp8OwnEntry *entry, Fp8Arena *arena, const cJSON *json,
                     const Fp8Names *stored) {
    uint64_t version;
    if (!fp8_json_size(&version, fp8_json_get(json, "version")) || !version)
        return fail_damaged(arena->error);
    if (version > STORED_VERSION)
        return FP8_FAIL(arena->error,
                        "it was written in format version %llu by a newer fp8conv; upgrade fp8conv",
                        (unsigned long long)version);
    entry->layout = fp8_layout_named(fp8_json_get_string(json, "layout"));
    const cJSON *tensors = fp8_json_get(json, "tensors");
    if (!entry->layout || entry->layout->only_stacks || !cJSON_IsObject(tensors))
        return fail_damaged(arena->error);
    entry->has_input_scales = fp8_json_get(json, "activations");
    entry->has_cache_scales = fp8_json_get(json, "kv_cache");
    const Fp8Recipe *usual = read_recipe(arena, entry->layout, json);
    if (!usual || !FP8_RESERVE(arena, entry->weights, (size_t)cJSON_GetArraySize(tensors)))
        return false;
    FP8_JSON_EACH (item, tensors) {
        const Fp8Recipe *recipe = version > FIRST_VERSION && fp8_json_get(item, "format")
                                      ? read_recipe(arena, entry->layout, item)
                                      : usual;
        if (!recipe)
            return false;
        Fp8Shape shape;
        Fp8Tensor dense = {.dtype = fp8_dtype_named(fp8_json_get_string(item, "dtype")),
                           .shape = &shape};
        if (!dense.dtype || !fp8_dtype_is_wide(dense.dtype) ||
            !fp8_shape_from_json(&shape, fp8_json_get(item, "shape"), arena->error) ||
            !fp8_tensor_size(&dense, arena->error) || !dense.bytes ||
            !fp8_layout_fits_shape(entry->layout, recipe, dense.shape))
            return fail_damaged(arena->error);
        const Fp8Tensor *namesake = fp8_names_get(stored, item->string);
        Fp8Weight *weight = FP8_NEW(arena, Fp8Weight, 1);
        if (!weight ||
            !(weight->name = namesake ? namesake->name : fp8_arena_string(arena, item->string)) ||
            !(weight->shape = fp8_shape_keep(arena, &shape)) ||
            !FP8_APPEND(arena, entry->weights, weight))
            return false;
        weight->recipe = recipe;
        weight->is_own = true;
        weight->original = dense.dtype;
    }
    return true;
}

const char *fp8_own_entry_for(Fp8Arena *arena, const char *entry, const Fp8Weights *weights) {
    cJSON *json;
    if (!fp8_json_parse(&json, entry, strlen(entry), "its fp8conv metadata", arena->error))
        return NULL;
    const Fp8Recipe *usual =
        read_recipe(arena, fp8_layout_named(fp8_json_get_string(json, "layout")), json);
    cJSON_Delete(json);
    if (!usual)
        return NULL;
    Fp8Text text = {0};
    if (!write_tensors(&(Fp8JsonWriter){.text = &text}, NULL, weights, usual))
        entry = fp8_json_edit(arena, entry, NULL, "version", fp8_label("%d", STORED_VERSION).text);
    const char *tensors = fp8_text_finish(&text, arena);
    return entry && tensors ? fp8_json_edit(arena, entry, NULL, "tensors", tensors) : NULL;
}

bool fp8_own_entry_parse(Fp8OwnEntry *entry, Fp8Arena *arena, const char *text,
                         const Fp8Names *tensors) {
    *entry = (Fp8OwnEntry){0};
    cJSON *json;
    const bool ok =
        fp8_json_parse(&json, text, strlen(text), "its fp8conv metadata", arena->error) &&
        read_own(entry, arena, json, tensors);
    cJSON_Delete(json);
    return ok;
}
