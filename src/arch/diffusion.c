#include "arch/diffusion.h"

#define DIFFUSION_NAMES                                                    \
    "*double_blocks.* *diffusion_model.* *input_blocks.* *joint_blocks.* " \
    "*single_transformer_blocks.*"

bool fp8_is_diffusion(const Fp8Contents *contents) {
    const cJSON *config = contents->checkpoint->config.json;
    bool found = contents->checkpoint->component || fp8_json_get(config, "_class_name") ||
                 fp8_json_get(config, "_diffusers_version");
    for (size_t i = 0; !config && !found && i < contents->weights.count; i++)
        found = fp8_matches_any(contents->weights.items[i]->name, DIFFUSION_NAMES);
    return found;
}

const char *fp8_diffusion_defect(Fp8Engine engine, const Fp8Contents *contents, bool is_folder) {
    (void)engine, (void)contents, (void)is_folder;
    return NULL;
}
