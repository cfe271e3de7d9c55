#include "dialect/metadata.h"

enum { STORED_VERSION = 1 };

static const char *comfy_format(const Fp8Recipe *recipe) {
    if (recipe->scheme->group)
        return recipe->scheme->name;
    return recipe->scheme->element == FP8_E5M2 ? "float8_e5m2" : "float8_e4m3fn";
}

Fp8Label fp8_comfy_marker(const Fp8Recipe *recipe) {
    return fp8_label("{\"format\": \"%s\"}", comfy_format(recipe));
}

static const char *write_comfy(Fp8Arena *arena, const Fp8Recipe *recipe,
                               const Fp8Weights *weights) {
    Fp8Text text = {0};
    Fp8JsonWriter json = {.text = &text};
    fp8_json_open(&json, NULL, '{');
    fp8_json_string(&json, "format_version", "1.0");
    fp8_json_open(&json, "layers", '{');
    for (size_t i = 0; i < weights->count; i++) {
        const char *name = weights->items[i]->name;
        const char *module = fp8_arena_copy(arena, name, fp8_module_length(name));
        text.failed |= !module;
        fp8_json_raw(&json, module, fp8_comfy_marker(recipe).text);
    }
    fp8_json_close(&json, '}');
    fp8_json_close(&json, '}');
    return fp8_text_finish(&text, arena);
}

static const char *write_own(Fp8Arena *arena, const Fp8Recipe *recipe, const Fp8Weights *weights) {
    Fp8Text text = {0};
    Fp8JsonWriter json = {.text = &text};
    fp8_json_open(&json, NULL, '{');
    fp8_json_count(&json, "version", STORED_VERSION);
    fp8_recipe_write_members(&json, recipe);
    fp8_json_open(&json, "tensors", '{');
    for (size_t i = 0; i < weights->count; i++) {
        const Fp8Weight *weight = weights->items[i];
        fp8_json_open(&json, weight->name, '{');
        fp8_json_string(&json, "dtype", weight->original->name);
        fp8_json_counts(&json, "shape", weight->shape.dims, weight->shape.rank);
        fp8_json_close(&json, '}');
    }
    fp8_json_close(&json, '}');
    fp8_json_close(&json, '}');
    return fp8_text_finish(&text, arena);
}

bool fp8_metadata_write(Fp8Pairs *metadata, Fp8Arena *arena, const Fp8Recipe *recipe,
                        const Fp8Weights *weights) {
    const char *own = write_own(arena, recipe, weights);
    if (!own ||
        (!fp8_pairs_get(metadata, "format") &&
         !FP8_APPEND(arena, *metadata, (Fp8Pair){"format", "pt"})) ||
        !FP8_APPEND(arena, *metadata, (Fp8Pair){FP8_OWN_KEY, own}))
        return false;
    if (!weights->count || !fp8_layout_named(recipe->layout)->has_layer_markers)
        return true;
    const char *comfy = write_comfy(arena, recipe, weights);
    return comfy && FP8_APPEND(arena, *metadata, (Fp8Pair){FP8_COMFY_KEY, comfy});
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
    if (!entry->layout || !recipe->scheme || !cJSON_IsObject(tensors) ||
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

static bool add_layer(Fp8Names *layers, Fp8Arena *arena, const char *module, const cJSON *layer) {
    const char *format = cJSON_IsTrue(fp8_json_get(layer, "convrot")) ? "convrot"
                         : cJSON_IsString(layer)                      ? layer->valuestring
                                                 : fp8_json_get_string(layer, "format");
    module = fp8_arena_string(arena, module);
    format = fp8_arena_string(arena, format);
    return module && format && fp8_names_put(layers, arena, module, format);
}

bool fp8_comfy_parse_header(Fp8Names *layers, Fp8Arena *arena, const char *text) {
    cJSON *json;
    bool ok = fp8_json_parse(&json, text, strlen(text), "its " FP8_COMFY_KEY, arena->error);
    FP8_JSON_EACH (layer, fp8_json_get(json, "layers"))
        ok = ok && (!layer->string || add_layer(layers, arena, layer->string, layer));
    cJSON_Delete(json);
    return ok;
}

bool fp8_comfy_parse_marker(Fp8Names *layers, Fp8Arena *arena, const char *module, const char *text,
                            size_t size) {
    cJSON *json;
    const bool ok = fp8_json_parse(&json, text, size, "the layer's marker", arena->error) &&
                    add_layer(layers, arena, module, json);
    cJSON_Delete(json);
    return ok;
}
