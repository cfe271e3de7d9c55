#include "arch/diffusion_limits.h"

#include "arch/diffusion.h"
#include "base/checked.h"

static const Fp8Obstacle diffusers_names = {
    "cannot load scaled weights under diffusers' names for this model",
    "use --for diffusers, or start from the file that you load in ComfyUI, with the original "
    "names"};
static const Fp8Obstacle shards = {"loads one file, not shards",
                                   "name one model or component, and give -o a .safetensors file"};
static const Fp8Obstacle transformers_model = {
    "leaves this model to transformers, which would not apply these scales",
    "quantize its folder with --for transformers"};
static const Fp8Obstacle no_folder = {"loads the layout sdnq only from a folder with a config.json",
                                      "name the model's folder, and give -o a folder"};
static const Fp8Obstacle no_file = {"loads the layout bfl only from one file",
                                    "give -o a .safetensors file, or use --layout sdnq"};

// The catalog's line for any model has some lists of globs in place of trials.
static const char *comfyui_list(const Fp8Architecture *architecture, const char *key) {
    const Fp8RecipeTrial *trial =
        fp8_profile_trial(architecture->profiles[FP8_COMFYUI][FP8_GENERAL_PROFILE], key);
    return trial ? trial->wide : "";
}

// ComfyUI renames the weights and biases of some such models, and does not know the others.
static bool has_diffusers_names(const Fp8Architecture *architecture) {
    const Fp8RecipeTrial *own =
        fp8_profile_trial(architecture->profiles[FP8_COMFYUI][FP8_OWN_PROFILE], "@names");
    const char *signs = comfyui_list(architecture, "@diffusers-names");
    bool found = own && own->loading != FP8_LOADS;
    for (size_t i = 0; !found && i < architecture->types.count; i++)
        found = fp8_matches_any(architecture->types.items[i]->pattern, signs);
    return found;
}

const Fp8Obstacle *fp8_diffusion_obstacle(const Fp8Architecture *architecture, Fp8Engine engine,
                                          const Fp8Layout *layout, bool is_folder) {
    const Fp8Checkpoint *checkpoint = architecture->contents->checkpoint;
    if (engine == FP8_COMFYUI)
        return has_diffusers_names(architecture)          ? &diffusers_names
               : is_folder && checkpoint->files.count > 1 ? &shards
                                                          : NULL;
    if (engine != FP8_DIFFUSERS)
        return NULL;
    if (fp8_is_transformers_model(architecture->contents))
        return &transformers_model;
    if (layout == &fp8_sdnq && !(is_folder && checkpoint->config.json))
        return &no_folder;
    return layout == &fp8_bfl && is_folder ? &no_file : NULL;
}

// ComfyUI reads sizes off some stored weights, and packing would halve their widths.
static bool tells_width(const Fp8Architecture *architecture, const char *name) {
    static const char *const wrappers[] = {"", "model.diffusion_model.", "model.model.", "net.",
                                           "model."};
    const char *globs = comfyui_list(architecture, "@widths");
    bool found = false;
    for (size_t i = 0; !found && i < FP8_COUNT(wrappers); i++)
        found = fp8_starts_with(name, wrappers[i]) &&
                fp8_matches_any(name + strlen(wrappers[i]), globs);
    return found;
}

// Of the T5 encoders, which share their names, ComfyUI builds only the XXL size with scales.
static bool is_in_small_t5(const Fp8Contents *contents, const char *name) {
    enum { XXL_INNER_SIZE = 10240 };
    const char *blocks = strstr(name, "encoder.block.");
    if (!blocks)
        return false;
    const Fp8Names *tensors = &contents->checkpoint->tensors;
    const size_t stem = (size_t)(blocks - name);
    const Fp8Tensor *gated = fp8_names_get_joined(
        tensors, name, stem, "encoder.block.23.layer.1.DenseReluDense.wi_1.weight");
    return gated ? gated->shape->dims[0] != XXL_INNER_SIZE
                 : !fp8_names_get_joined(tensors, name, stem,
                                         "encoder.block.23.layer.1.DenseReluDense.wi.weight");
}

bool fp8_diffusion_needs_wide(const Fp8Architecture *architecture, Fp8Engine engine,
                              const char *name, const Fp8Scheme *scheme) {
    const Fp8Contents *contents = architecture->contents;
    // Text encoders, as components or within a single file, go to transformers without their
    // scales.
    if (engine == FP8_DIFFUSERS)
        return (contents->checkpoint->component && fp8_is_transformers_model(contents)) ||
               fp8_matches_any(name, "cond_stage_model.* conditioner.* text_encoders.*");
    return engine == FP8_COMFYUI &&
           (is_in_small_t5(contents, name) ||
            (fp8_dtype_of(scheme->element)->bits < 8 && tells_width(architecture, name)));
}
