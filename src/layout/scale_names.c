#include "layout/scale_names.h"

#include "base/checked.h"
#include "layout/geometry.h"

// Iterates over every layout's spellings.
typedef struct {
    size_t next;
    const Fp8Spelling *at;
} Spellings;

static bool next_spelling(Spellings *all) {
    for (const Fp8Layout *layout; (layout = fp8_layouts[all->next / FP8_MAX_SPELLINGS]);)
        if ((all->at = &layout->spellings[all->next++ % FP8_MAX_SPELLINGS])->scale)
            return true;
    return false;
}

// NVFP4's global scale is the weight's name + suffix.
enum { DIVISOR, FACTOR };
static const struct {
    const char *suffix, *surely_scale;
} globals[] = {
    [DIVISOR] = {"_global_scale", "*weight_global_scale"},
    [FACTOR] = {"_scale_2", "*weight_scale_2"},
};

bool fp8_is_surely_codes(const char *name) {
    for (Spellings all = {0}; next_spelling(&all);)
        if (all.at->surely_codes && fp8_matches_any(name, all.at->surely_codes))
            return true;
    return false;
}

Fp8CodesName fp8_codes_name_of(const char *scale) {
    for (Spellings all = {0}; next_spelling(&all);)
        if (all.at->surely_scale && fp8_matches_any(scale, all.at->surely_scale))
            return (Fp8CodesName){strlen(scale) - strlen(all.at->scale), all.at->codes};
    for (size_t i = 0; i < FP8_COUNT(globals); i++)
        if (fp8_matches_any(scale, globals[i].surely_scale))
            return (Fp8CodesName){strlen(scale) - strlen(globals[i].suffix), ""};
    return (Fp8CodesName){0, NULL};
}

static bool fail_missing(const char *name, const char *suffix, Fp8Error *error) {
    return FP8_FAIL(error,
                    "its scale %s%s is missing, so its values cannot be known; " FP8_IF_ONE_SHARD,
                    name, suffix);
}

static bool check_like(const Fp8Tensor *actual, const Fp8Tensor *expected, Fp8Error *error) {
    if (!actual)
        return fail_missing(expected->name, "", error);
    const bool scalars =
        fp8_shape_elements(actual->shape) == 1 && fp8_shape_elements(expected->shape) == 1;
    const bool exponents = actual->dtype->format == FP8_E8M0 && !expected->dtype->format;
    return ((actual->dtype == expected->dtype || exponents) &&
            (scalars || fp8_shape_equal(actual->shape, expected->shape))) ||
           FP8_FAIL(error,
                    "%s is misshapen: it is %s of shape %s, where the file's metadata calls for %s "
                    "of shape %s; quantize the original again",
                    actual->name, actual->dtype->name, fp8_shape_label(actual->shape).text,
                    expected->dtype->name, fp8_shape_label(expected->shape).text);
}

bool fp8_find_own_scales(Fp8Weight *weight, Fp8Arena *arena, Fp8Arena *scratch,
                         const Fp8Names *tensors, const Fp8OwnEntry *entry) {
    const Fp8Tensor *scales = fp8_names_get_joined(
        tensors, weight->name, fp8_layout_scale_stem(entry->layout, weight->name),
        entry->layout->scale_suffix);
    Fp8Recipe recipe = *weight->recipe;
    weight->recipe = NULL;
    if (!recipe.scale_format)
        recipe.scale_format =
            scales && fp8_dtype_is_usual_float(scales->dtype) ? scales->dtype->format : FP8_F32;
    Fp8Storage storage;
    if (!fp8_layout_arrange(weight, &storage, scratch, entry->layout, &recipe) ||
        (storage.shape.name && !(weight->extras = FP8_NEW(arena, const Fp8Tensor *, FP8_EXTRAS))))
        return false;
    const Fp8Tensor *codes = fp8_names_get(tensors, storage.codes.name);
    if (!codes || fp8_dtype_is_wide(codes->dtype))
        return true;
    weight->codes.tensor = codes;
    weight->scales.tensor = scales;
    weight->global = storage.global.name ? fp8_names_get(tensors, storage.global.name) : NULL;
    if (storage.shape.name &&
        !(weight->extras[FP8_STATED_SHAPE] = fp8_names_get(tensors, storage.shape.name)))
        return FP8_FAIL(arena->error,
                        "%s is missing, and loaders need it; quantize the original again",
                        storage.shape.name);
    return check_like(codes, &storage.codes, arena->error) &&
           check_like(scales, &storage.scales, arena->error) &&
           (!storage.global.name || check_like(weight->global, &storage.global, arena->error));
}

static bool find_scales(const Fp8Spelling **found, Fp8Weight *weight, Fp8Arena *arena,
                        const Fp8Names *tensors) {
    const char *name = weight->codes.tensor->name;
    for (Spellings all = {0}; next_spelling(&all);) {
        const Fp8Spelling *spelling = all.at;
        if (!fp8_ends_with(name, spelling->codes))
            continue;
        const size_t stem = strlen(name) - strlen(spelling->codes);
        const Fp8Tensor *scales = fp8_names_get_joined(tensors, name, stem, spelling->scale);
        if (!scales)
            continue;
        if (*found)
            return FP8_FAIL(arena->error,
                            "its layout is ambiguous: both %s and %s could be its scale; remove "
                            "the one that is wrong",
                            weight->scales.tensor->name, scales->name);
        *found = spelling;
        weight->scales = fp8_plane_of(scales);
        const char *own_name = fp8_arena_join(arena, name, stem, spelling->name);
        if (!own_name)
            return false;
        weight->name = own_name;
    }
    return true;
}

static bool find_global(Fp8Weight *weight, const Fp8Names *tensors, Fp8Error *error) {
    const size_t length = strlen(weight->name);
    const Fp8Tensor *divisor =
        fp8_names_get_joined(tensors, weight->name, length, globals[DIVISOR].suffix);
    const Fp8Tensor *factor =
        fp8_names_get_joined(tensors, weight->name, length, globals[FACTOR].suffix);
    const Fp8Tensor *global = divisor ? divisor : factor;
    if (!global)
        return true;
    weight->global = global;
    weight->global_divides = divisor;
    if (divisor && factor)
        return FP8_FAIL(error,
                        "its layout is ambiguous: both %s and %s could be its global scale; remove "
                        "the one that is wrong",
                        divisor->name, factor->name);
    return (fp8_shape_elements(global->shape) == 1 && fp8_dtype_is_usual_float(global->dtype)) ||
           FP8_FAIL(error,
                    "its global scale %s is misshapen: it is %s of shape %s, not one "
                    "float; " FP8_START_OVER,
                    global->name, global->dtype->name, fp8_shape_label(global->shape).text);
}

// Only a config tells compressed-tensors' E2M3 from other codes of six bits.
static bool is_packed_fp6(const Fp8Weight *weight, const Fp8Config *config) {
    bool declared = false;
    for (size_t i = 0; i < config->declared.count; i++)
        declared |= config->declared.items[i].bits == 6;
    return declared && fp8_ends_with(weight->codes.tensor->name, FP8_PACKED_SUFFIX) &&
           weight->scales.format == FP8_E8M0 &&
           weight->codes.cols == fp8_packed_bytes(FP8_E2M3, 32) * weight->scales.cols;
}

// Bytes hold packed floats if their scales are 8-bit too; with wide scales they are integers.
static bool read_formats(Fp8Weight *weight, const Fp8Spelling *spelling, const Fp8Config *config,
                         Fp8Arena *arena) {
    Fp8Error *error = arena->error;
    const Fp8Dtype *codes = fp8_weight_dtype(weight);
    const Fp8Dtype *scales = weight->scales.tensor->dtype;
    if (fp8_equal(scales->name, "u8"))
        weight->scales.format = weight->global ? FP8_E4M3 : FP8_E8M0;
    if (spelling->broadcasts && !(fp8_dtype_is_fp8(codes) && fp8_dtype_is_wide(scales)))
        return FP8_FAIL(error, "it is quantized with %s to %s with %s scales" FP8_CANNOT_UNDO,
                        spelling->label, codes->name, scales->name);
    if (!codes->format && (codes->bits != 8 || scales->bits != 8))
        return FP8_FAIL(error, "it is quantized to integers" FP8_CANNOT_UNDO);
    if (!weight->scales.format || scales->bits < 8 || scales->bits > 32)
        return FP8_FAIL(error,
                        "its scale %s has the type %s, which no known layout uses; " FP8_START_OVER,
                        weight->scales.tensor->name, scales->name);
    if (!codes->format) {
        Fp8Shape shape = *weight->shape;
        if (shape.rank < (spelling->in_blocks ? 3 : 1))
            return FP8_FAIL(
                error, "its packed codes are misshapen: %s has too few dimensions; " FP8_START_OVER,
                fp8_shape_label(&shape).text);
        const uint64_t per_block = spelling->in_blocks ? shape.dims[--shape.rank] : 1;
        weight->codes.format = is_packed_fp6(weight, config) ? FP8_E2M3 : FP8_E2M1;
        uint64_t *cols = &shape.dims[shape.rank - 1];
        *cols = *cols * per_block * 8 / fp8_weight_dtype(weight)->bits;
        const Fp8Shape *unpacked = fp8_shape_keep(arena, &shape);
        if (!unpacked)
            return false;
        weight->shape = unpacked;
        weight->codes.cols = *cols;
        weight->restores_transposed = spelling->transposed;
    } else if (weight->codes.cols * codes->bits % 8) {
        return FP8_FAIL(error, "its rows of %s do not fill whole bytes; " FP8_START_OVER,
                        codes->name);
    }
    return weight->scales.format != FP8_E4M3 || weight->global ||
           fail_missing(weight->name, globals[*spelling->codes ? DIVISOR : FACTOR].suffix, error);
}

bool fp8_find_foreign_scales(Fp8Weight *weight, Fp8Arena *arena, const Fp8Names *tensors,
                             const Fp8Config *config, const Fp8ComfyLayers *comfy) {
    const char *comfy_format = fp8_comfy_format_of(comfy, weight->name);
    const char *method = config->method;
    Fp8Error *error = arena->error;
    const Fp8Spelling *spelling = NULL;
    if (!find_scales(&spelling, weight, arena, tensors) ||
        (spelling && !find_global(weight, tensors, error)))
        return false;
    if (comfy_format && !fp8_comfy_read_format(weight, comfy_format, error))
        return false;
    if (!spelling)
        return !comfy_format || fail_missing(weight->name, "_scale", error);
    weight->layout =
        *method && !spelling->in_blocks && !spelling->broadcasts ? method : spelling->label;
    // It has no method of its own, since no loader takes it from a folder.
    if (fp8_equal(fp8_json_get_string(config->quantization, "fp8conv_layout"), fp8_bfl.name))
        weight->layout = fp8_bfl.name;
    if (!read_formats(weight, spelling, config, arena) ||
        (comfy_format && !fp8_comfy_apply(weight, comfy_format, error)))
        return false;
    if (weight->scales.format == FP8_E8M0 && fp8_comfy_has_layers(comfy) && !comfy_format &&
        !*spelling->codes)
        return FP8_FAIL(error,
                        "its layout is ambiguous: the file is ComfyUI's, whose MX scales "
                        "are tiled, but its metadata does not list this layer; " FP8_START_OVER);
    if (weight->global && !weight->global_divides && !comfy_format &&
        !fp8_equal(method, fp8_modelopt.name))
        return FP8_FAIL(error, "its layout is ambiguous: ModelOpt and ComfyUI both name NVFP4 like "
                               "this, with different bytes; name the model's folder with its "
                               "hf_quant_config.json, or use a file that has ComfyUI's metadata");
    return spelling->broadcasts ? fp8_geometry_broadcast(weight, error)
                                : fp8_geometry_infer(weight, config, error);
}
