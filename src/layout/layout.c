#include "layout/layout.h"

#include <strings.h>

#include "base/checked.h"

enum { INT4_IN_A_WORD = 8 };

const Fp8Layout *const fp8_layouts[] = {&fp8_block_fp8,
                                        &fp8_compressed_tensors,
                                        &fp8_comfyui,
                                        &fp8_native,
                                        &fp8_mxfp8,
                                        &fp8_fbgemm,
                                        &fp8_modelopt,
                                        &fp8_gpt_oss,
                                        &fp8_sdnq,
                                        &fp8_bfl,
                                        &fp8_quanto,
                                        &fp8_torchao,
                                        &fp8_gptq,
                                        &fp8_awq,
                                        NULL};

const Fp8Layout *fp8_layout_named(const char *name) {
    for (const Fp8Layout *const *layout = fp8_layouts; *layout; layout++)
        if ((*layout)->formats && (strcasecmp(name, (*layout)->name) == 0 ||
                                   ((*layout)->alias && strcasecmp(name, (*layout)->alias) == 0)))
            return *layout;
    return NULL;
}

Fp8Label fp8_recipe_key(const Fp8Layout *layout, const Fp8Recipe *recipe) {
    const bool has_one_format = layout->formats && !strpbrk(layout->formats, " *");
    // Loaders take another path for blocks than for other scales.
    if (layout == &fp8_block_fp8 && (recipe->block.rows == 1 || recipe->block.rows == FP8_ALL))
        return fp8_label("fp8-%s", recipe->block.rows == 1 ? "group" : "tensor");
    if (!layout->has_groups)
        return fp8_label(has_one_format ? "%s" : "%s-%s", layout->name, recipe->scheme->name);
    Fp8Label key = fp8_block_label(recipe->block);
    const bool is_unusual = (recipe->scheme->element == FP8_INT8 && !fp8_equal(key.text, "row")) ||
                            (recipe->scheme->element == FP8_INT4 &&
                             !fp8_matches_any(key.text, "group:32 group:64 group:128"));
    key.text[strcspn(key.text, ":")] = '\0';
    if (is_unusual)
        return fp8_label("%s-%.16s", recipe->scheme->name, key.text);
    return recipe->scheme->element != FP8_E4M3 || recipe->scheme->group
               ? fp8_label("%s", recipe->scheme->name)
               : key;
}

static bool holds_block(const Fp8Layout *layout, const Fp8Recipe *recipe) {
    const Fp8Label block = fp8_block_label(recipe->block);
    return layout->integers && fp8_format_is_integer(recipe->scheme->element)
               ? fp8_matches_any(fp8_label("%s/%.64s", recipe->scheme->name, block.text).text,
                                 layout->integers)
               : fp8_matches_any(block.text, layout->scales);
}

static bool packs_words(const Fp8Layout *layout, const Fp8Recipe *recipe) {
    return layout->shape_suffix && recipe->scheme->element == FP8_INT4;
}

bool fp8_layout_holds(const Fp8Layout *layout, const Fp8Recipe *recipe) {
    if ((fp8_recipe_calibrated_option(recipe) && !layout->holds_activation_scales) ||
        (recipe->has_input_scale && !fp8_recipe_takes_input_scale(recipe)))
        return false;
    if (!fp8_matches_any(recipe->scheme->name, layout->formats))
        return false;
    return recipe->scheme->group ||
           ((!recipe->block.rows || holds_block(layout, recipe)) &&
            (!recipe->scale_format ||
             fp8_matches_any(fp8_dtype_of(recipe->scale_format)->name, layout->scale_types)));
}

bool fp8_layout_fits_shape(const Fp8Layout *layout, const Fp8Recipe *recipe,
                           const Fp8Shape *shape) {
    if (packs_words(layout, recipe) && (shape->rank < 2 || fp8_shape_cols(shape) % INT4_IN_A_WORD))
        return false;
    if (!layout->whole_groups || !fp8_block_is_group(recipe->block))
        return true;
    const uint64_t group = recipe->block.cols;
    return fp8_shape_cols(shape) % group == 0 &&
           (!layout->for_tensor_cores || (shape->rank == 2 && shape->dims[0] % group == 0));
}

size_t fp8_layout_scale_stem(const Fp8Layout *layout, const char *name) {
    return layout->scale_follows_module ? fp8_module_length(name) : strlen(name);
}

// Little-endian words have the same bytes as a stream of nibbles.
static bool pack_words(Fp8Storage *storage, Fp8Arena *arena, const Fp8Layout *layout,
                       const Fp8Weight *weight) {
    const uint32_t rank = weight->shape->rank;
    uint64_t *dims = FP8_NEW(arena, uint64_t, rank);
    if (!dims)
        return false;
    memcpy(dims, weight->shape->dims, rank * sizeof *dims);
    storage->codes.dtype = fp8_dtype_in_safetensors("I32");
    Fp8Shape words = *storage->codes.shape;
    words.dims[rank - 1] = dims[rank - 1] / INT4_IN_A_WORD;
    storage->shape = (Fp8Tensor){
        .name = fp8_arena_join(arena, weight->name, strlen(weight->name), layout->shape_suffix),
        .dtype = fp8_dtype_in_safetensors("I64"),
        .shape = fp8_shape_keep(arena, &(Fp8Shape){1, {rank}}),
        .contents = (const char *)dims};
    return storage->shape.name && storage->shape.shape &&
           (storage->codes.shape = fp8_shape_keep(arena, &words));
}

static const Fp8Shape *packed_shape(Fp8Arena *arena, const Fp8Layout *layout,
                                    const Fp8Weight *weight, const Fp8Scheme *scheme) {
    Fp8Shape shape = *weight->shape;
    shape.rank = (uint32_t)fp8_max(shape.rank, 1);
    shape.dims[shape.rank - 1] = fp8_packed_bytes(scheme->element, weight->codes.cols);
    if (layout->only_stacks) {
        shape.dims[shape.rank - 1] = weight->scales.cols;
        shape.dims[shape.rank++] = fp8_packed_bytes(scheme->element, scheme->group);
    }
    return fp8_shape_keep(arena, &shape);
}

bool fp8_layout_arrange(Fp8Weight *weight, Fp8Storage *storage, Fp8Arena *arena,
                        const Fp8Layout *layout, const Fp8Recipe *recipe) {
    const Fp8Scheme *scheme = recipe->scheme;
    const Fp8Dtype *bytes = fp8_dtype_in_safetensors("U8");
    const Fp8Shape scalar = layout->for_tensor_cores ? (Fp8Shape){0} : (Fp8Shape){1, {1}};
    const uint64_t cols = fp8_shape_cols(weight->shape);
    weight->layout = layout->name;
    weight->global_divides = layout->global_divides;
    weight->codes =
        (Fp8Plane){.format = scheme->element,
                   .cols = cols,
                   .high_first = layout->for_tensor_cores && scheme->element == FP8_E2M1};
    weight->scales = (Fp8Plane){.format = recipe->scale_format,
                                .tiled = layout->for_tensor_cores && scheme->group};
    fp8_weight_set_block(weight, recipe->block);

    Fp8Shape scales = recipe->block.rows == FP8_ALL ? scalar : fp8_weight_scale_shape(weight);
    if (layout->scales_are_vector && scales.rank > 1)
        scales.rank--;
    *storage = (Fp8Storage){
        .codes = {.name = weight->name,
                  .dtype = scheme->element == FP8_INT8 ? fp8_dtype_in_safetensors("I8")
                                                       : fp8_dtype_of(scheme->element),
                  .shape = weight->shape},
        .scales = {.name = fp8_arena_join(arena, weight->name,
                                          fp8_layout_scale_stem(layout, weight->name),
                                          layout->scale_suffix),
                   .dtype = recipe->scale_format == FP8_E8M0 ? bytes
                                                             : fp8_dtype_of(recipe->scale_format),
                   .shape = fp8_shape_keep(arena, &scales)},
        .global = {.dtype = fp8_dtype_of(FP8_F32), .shape = fp8_shape_keep(arena, &scalar)}};
    if (storage->codes.dtype->bits != 8) {
        storage->codes.shape = packed_shape(arena, layout, weight, scheme);
        storage->codes.dtype = bytes;
        storage->codes.name =
            fp8_arena_join(arena, weight->name, strlen(weight->name), layout->packed_suffix);
    }
    if (scheme->has_global &&
        !(storage->global.name =
              fp8_arena_join(arena, weight->name, strlen(weight->name), layout->global_suffix)))
        return false;
    return storage->codes.name && storage->scales.name && storage->codes.shape &&
           storage->scales.shape && storage->global.shape &&
           (!packs_words(layout, recipe) || pack_words(storage, arena, layout, weight));
}
