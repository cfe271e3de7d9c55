#include "arch/diffusion.h"

// The blocks of the best-known models, and the layers through which the others learn the timestep.
#define DIFFUSION_NAMES                                                                          \
    "*double_blocks.* *diffusion_model.* *input_blocks.* *joint_blocks.* "                       \
    "*single_transformer_blocks.* *t_embedder.* *time_embed.* *time_embedding.* *timestep_emb* " \
    "*time_embedder.* *time_in.in_layer.* *adaLN_modulation* *adaln_* *scale_shift_table "       \
    "*.modulation *.img_mod.*"

bool fp8_is_diffusion(const Fp8Contents *contents) {
    const cJSON *config = contents->checkpoint->config.json;
    bool found = contents->checkpoint->component || fp8_json_get(config, "_class_name") ||
                 fp8_json_get(config, "_diffusers_version");
    for (size_t i = 0; !config && !found && i < contents->weights.count; i++)
        found = fp8_matches_any(contents->weights.items[i]->name, DIFFUSION_NAMES);
    return found;
}

bool fp8_is_transformers_model(const Fp8Contents *contents) {
    return *contents->config.model_type &&
           !fp8_json_get(contents->checkpoint->config.json, "_class_name");
}

bool fp8_looks_like_bfl(const Fp8Weight *weight) {
    const Fp8Tensor *scales = weight->scales.tensor;
    return weight->codes.format == FP8_E4M3 && scales->shape->rank == 1 &&
           scales->shape->dims[0] == weight->shape->dims[0] &&
           fp8_ends_with(scales->name, ".weight_scale");
}
