#include "plan/activations.h"

#include <float.h>
#include <math.h>

#include "arch/fusion.h"
#include "arch/mistral.h"
#include "layout/activations.h"

#define CALIBRATE_IT "; use statistics from fp8conv-calibrate that cover it, "

static double largest_of(Fp8Format format) {
    return fp8_float(fp8_codec(format).max_bits);
}

static bool is_usable(Fp8Scalar scale) {
    return fp8_scalar_value(scale) >= FLT_MIN && fp8_scalar_value(scale) <= FLT_MAX;
}

// In the model's type, which transformers holds it in. It is rounded up, so that no value that was
// seen saturates.
static Fp8Scalar e4m3_scale(float amax, const Fp8Weight *weight) {
    const Fp8Dtype *model = fp8_dense_dtype(weight);
    const Fp8Dtype *dtype = fp8_dtype_is_usual_float(model) ? model : fp8_dtype_of(FP8_F32);
    return fp8_scalar_at_least(dtype, amax / largest_of(FP8_E4M3));
}

static Fp8Scalar in_f32(double value) {
    return (Fp8Scalar){fp8_dtype_of(FP8_F32), fp8_bits(value <= FLT_MAX ? (float)value : 0)};
}

static bool check_range(const Fp8Planning *planning, Fp8Scalar scale, float amax,
                        const char *name) {
    Fp8Error *error = planning->arena->error;
    return is_usable(scale) ||
           FP8_FAIL(error, "its largest activation of %g gives no scale in %s" FP8_CALIBRATE_AGAIN,
                    amax, scale.dtype->name) ||
           FP8_LOCATE(error, planning->request->calibration->file.path, name);
}

static bool keeps_codes(const Fp8Decision *decision) {
    return decision->action == FP8_REPACKED && decision->reason;
}

// Leaves the decision without one unless the input has a scale that its config puts to use.
static bool read_input_scale(Fp8Decision *decision, const Fp8Contents *contents, Fp8Error *error) {
    const Fp8Weight *weight = decision->weight;
    const bool is_global = decision->recipe->scheme->has_global;
    const Fp8Tensor *tensor = fp8_names_get_joined(
        &contents->checkpoint->tensors, weight->name, fp8_module_length(weight->name),
        is_global && weight->global_divides ? FP8_INPUT_GLOBAL_SCALE : FP8_INPUT_SCALE);
    if (!tensor || !fp8_dtype_is_usual_float(tensor->dtype) ||
        fp8_shape_elements(tensor->shape) != 1 || weight->shape->rank != 2 ||
        !fp8_recipe_takes_input_scale(decision->recipe) ||
        !(contents->config.layout == &fp8_modelopt || fp8_config_input_scale(&contents->config)))
        return true;
    Fp8Scalar scale = {tensor->dtype, 0};
    if (!fp8_tensor_read_small(&scale.bits, tensor, error))
        return false;
    if (is_global && is_usable(scale))
        scale = in_f32(weight->global_divides ? fp8_scalar_value(scale)
                                              : 1.0 / fp8_scalar_value(scale));
    if (is_usable(scale))
        decision->input_scale = scale;
    return true;
}

// Engines take one scheme for the layers that they join, so all of those keep theirs, or none does.
static bool keep_input_scales(Fp8Decisions *decisions, const Fp8Planning *planning,
                              const Fp8Descriptions *layers) {
    bool *lacks = FP8_NEW(planning->arena, bool, decisions->count);
    for (size_t i = 0; lacks && i < decisions->count; i++) {
        Fp8Decision *decision = &decisions->items[i];
        if (!keeps_codes(decision))
            continue;
        if (!read_input_scale(decision, &planning->input->contents[decision->checkpoint],
                              planning->arena->error))
            return false;
        lacks[layers->items[i].uniform_set] |= !decision->input_scale.dtype;
    }
    for (size_t i = 0; lacks && i < decisions->count; i++) {
        Fp8Decision *decision = &decisions->items[i];
        if (!keeps_codes(decision))
            continue;
        Fp8Recipe recipe = *decision->recipe;
        recipe.has_cache_scales = planning->request->recipe.has_cache_scales;
        recipe.has_input_scale = !lacks[layers->items[i].uniform_set];
        if (!recipe.has_input_scale)
            decision->input_scale = (Fp8Scalar){0};
        if (!(decision->recipe = fp8_recipe_keep(planning->arena, &recipe)))
            return false;
    }
    return lacks;
}

// Layers that an engine feeds from one quantized input.
typedef struct {
    const Fp8Weight *first;
    float amax;
} Readers;

// A fused set, or the same projections of all of a layer's experts.
static Fp8FusionKey readers_key(const Fp8Descriptions *layers, size_t index) {
    const char *name = layers->items[index].weight->name;
    const Fp8FusionKey fused = fp8_fusion_key(&layers->architectures->fused_sets, name);
    const size_t experts = fp8_experts_length(name);
    const char *projection = name + experts + strspn(name + experts, ".0123456789");
    return experts ? (Fp8FusionKey){name, experts, fused.label ? fused.label : projection} : fused;
}

// Gives 0 if the statistics do not tell.
static bool find_amax(float *amax, const Fp8Planning *planning, const Fp8Decision *decision) {
    const Fp8Shape shape = fp8_decision_slice_shape(decision);
    Fp8Error *error = planning->arena->error;
    const Fp8LayerStatistics *layer;
    if (shape.rank != 2 || !(decision->is_split || fp8_ends_with(decision->name, ".weight")))
        return FP8_FAIL_USAGE(error, "engines take an input scale only for a linear layer; leave "
                                     "it wide, or use --activations dynamic") ||
               FP8_LOCATE_WEIGHT(error, decision->weight);
    if (!fp8_calibration_find(&layer, planning->request->calibration, decision->weight, &shape,
                              SIZE_MAX, error))
        return false;
    *amax = layer ? layer->input_amax : 0;
    for (size_t i = 0; layer && i < layer->experts.count; i++)
        *amax = fmaxf(*amax, layer->experts.items[i].input_amax);
    return true;
}

static bool fail_uncalibrated(const Fp8Planning *planning, const Fp8Decision *decision) {
    Fp8Error *error = planning->arena->error;
    return FP8_FAIL(error, "--activations static needs this layer's largest input, which these "
                           "statistics lack, as any imatrix does" CALIBRATE_IT
                           "--exclude it, or use --activations dynamic") ||
           FP8_LOCATE(error, planning->request->calibration->file.path, decision->name);
}

static bool calibrate_inputs(Fp8Decisions *decisions, const Fp8Planning *planning,
                             const Fp8Descriptions *layers) {
    Fp8Arena *arena = planning->arena;
    Readers *own = FP8_NEW(arena, Readers, decisions->count);
    Readers **shared = FP8_NEW(arena, Readers *, decisions->count);
    Fp8Names by_key = {0};
    if (!own || !shared)
        return false;
    for (size_t i = 0; i < decisions->count; i++) {
        const Fp8Decision *decision = &decisions->items[i];
        if (!decision->recipe->has_input_scale || keeps_codes(decision))
            continue;
        own[i].first = decision->weight;
        if (!find_amax(&own[i].amax, planning, decision) ||
            !(shared[i] = fp8_fusion_join(&by_key, arena, readers_key(layers, i), &own[i])))
            return false;
        // An expert that saw no token goes by the others.
        if (own[i].amax == 0 && !layers->items[i].is_expert)
            return fail_uncalibrated(planning, decision);
        shared[i]->amax = fmaxf(shared[i]->amax, own[i].amax);
    }
    for (size_t i = 0; i < decisions->count; i++) {
        Fp8Decision *decision = &decisions->items[i];
        if (!shared[i])
            continue;
        const float amax = shared[i]->amax;
        if (amax == 0)
            return fail_uncalibrated(planning, decision);
        decision->input_scale = decision->recipe->scheme->has_global
                                    ? in_f32(largest_of(FP8_E4M3) * largest_of(FP8_E2M1) / amax)
                                    : e4m3_scale(amax, shared[i]->first);
        if (!check_range(planning, decision->input_scale, amax, decision->name))
            return false;
    }
    return true;
}

static bool calibrate_attention(Fp8Decision *decision, const Fp8Planning *planning, size_t length) {
    const Fp8Calibration *calibration = planning->request->calibration;
    Fp8Error *error = planning->arena->error;
    const char *module = fp8_arena_copy(planning->arena, decision->name, length);
    if (!module)
        return false;
    const Fp8AttentionStatistics *seen = fp8_names_get(&calibration->attention, module);
    if (!seen || seen->key_amax == 0 || seen->value_amax == 0)
        return FP8_FAIL(error, "--kv-cache fp8 needs this module's largest key and value, which "
                               "these statistics lack, as any imatrix does" CALIBRATE_IT
                               "or leave out --kv-cache") ||
               FP8_LOCATE(error, calibration->file.path, module);
    Fp8Scalar *scales = FP8_NEW(planning->arena, Fp8Scalar, 2);
    if (!(decision->cache_scales = scales))
        return false;
    scales[0] = e4m3_scale(seen->key_amax, decision->weight);
    scales[1] = e4m3_scale(seen->value_amax, decision->weight);
    return check_range(planning, scales[0], seen->key_amax, module) &&
           check_range(planning, scales[1], seen->value_amax, module);
}

// Latent attention caches something else, and some layers read the cache of another.
static bool lacks_own_keys(const Fp8Contents *contents, const char *name) {
    const Fp8Names *tensors = &contents->checkpoint->tensors;
    const size_t module = strlen(name) - strlen("q_proj.weight");
    return !fp8_tower_length(name) &&
           (fp8_ends_with(name, ".kv_b_proj.weight") ||
            (fp8_ends_with(name, ".self_attn.q_proj.weight") &&
             !fp8_names_get_joined(tensors, name, module, "k_proj.weight") &&
             !fp8_names_get_joined(tensors, name, module, "k_proj.weight" FP8_PACKED_SUFFIX)));
}

static bool calibrate_cache(Fp8Decisions *decisions, const Fp8Planning *planning,
                            const Fp8Architecture *architecture) {
    Fp8Error *error = planning->arena->error;
    const char *unfit = NULL;
    bool found = false;
    for (size_t i = 0; i < decisions->count; i++)
        if (!unfit && lacks_own_keys(architecture->contents, decisions->items[i].name))
            unfit = decisions->items[i].name;
    for (size_t i = 0; !unfit && i < decisions->count; i++) {
        Fp8Decision *decision = &decisions->items[i];
        const size_t length = fp8_cached_attention_length(architecture, decision->weight);
        if (!length || decision->action == FP8_DROPPED)
            continue;
        if (!calibrate_attention(decision, planning, length))
            return false;
        found = true;
    }
    return found ||
           FP8_FAIL_USAGE(error, "--kv-cache fp8 is for models whose attention layers each have a "
                                 "k_proj or qkv_proj; leave it out") ||
           FP8_LOCATE(error, planning->input->model.path, unfit);
}

// Only config.json tells an engine to look for the scales.
static bool check_announced(const Fp8Decisions *decisions, const Fp8Planning *planning) {
    const Fp8Model *model = &planning->input->model;
    const Fp8Checkpoint *checkpoint = planning->input->contents->checkpoint;
    bool quantizes = false;
    for (size_t i = 0; i < decisions->count; i++)
        quantizes |= decisions->items[i].recipe->scheme != NULL;
    const char *need =
        planning->request->container || model->checkpoints.count != 1 || !checkpoint->config.json ||
                fp8_mistral_params(checkpoint)
            ? "one model's folder in Hugging Face's format, and a folder as the output"
        : !quantizes ? "a quantized weight, and all stay wide"
                     : NULL;
    return !need ||
           FP8_FAIL_USAGE(planning->arena->error,
                          "%s is announced in config.json, so it needs %s; or leave it out",
                          fp8_recipe_calibrated_option(&planning->request->recipe), need) ||
           FP8_LOCATE(planning->arena->error, model->path, NULL);
}

bool fp8_decide_activation_scales(Fp8Choices *choices, const Fp8Planning *planning,
                                  const Fp8Descriptions *layers) {
    const Fp8Request *request = planning->request;
    const Fp8Layout *layout = choices->target.layout;
    Fp8Decisions *decisions = &choices->decisions;
    if (fp8_recipe_calibrated_option(&request->recipe) && !check_announced(decisions, planning))
        return false;
    return !layout || !layout->holds_activation_scales || request->container ||
           (keep_input_scales(decisions, planning, layers) &&
            (!request->recipe.has_input_scale || calibrate_inputs(decisions, planning, layers)) &&
            (!request->recipe.has_cache_scales ||
             calibrate_cache(decisions, planning, layers->architectures)));
}

static bool emit_scale(const Fp8Emitter *emitter, const Fp8Scalar *scale, const char *name,
                       size_t module_length, const char *suffix) {
    return !scale->dtype ||
           fp8_emit_tensor(emitter, &(Fp8Tensor){.name = fp8_arena_join(emitter->arena, name,
                                                                        module_length, suffix),
                                                 .dtype = scale->dtype,
                                                 .shape = &(Fp8Shape){1, {1}},
                                                 .contents = (const char *)&scale->bits});
}

bool fp8_emit_activation_scales(const Fp8Emitter *emitter, const Fp8Decision *decision) {
    const Fp8Weights *weights = &emitter->product->quantized;
    for (size_t i = 0; i < weights->count; i++) {
        const char *name = weights->items[i]->name;
        if (!emit_scale(emitter, &decision->input_scale, name, fp8_module_length(name),
                        decision->recipe->scheme->has_global ? FP8_INPUT_GLOBAL_SCALE
                                                             : FP8_INPUT_SCALE))
            return false;
    }
    const size_t module = fp8_key_module_length(decision->name);
    return !decision->cache_scales || (emit_scale(emitter, &decision->cache_scales[0],
                                                  decision->name, module, FP8_KEY_SCALE) &&
                                       emit_scale(emitter, &decision->cache_scales[1],
                                                  decision->name, module, FP8_VALUE_SCALE));
}
