// FP8 and NVFP4 from NVIDIA's ModelOpt.
#include "layout/config.h"

static bool read_config(Fp8Config *config, Fp8Arena *arena) {
    const char *algorithm = fp8_json_get_string(config->quantization, "quant_algo");
    if (strcasestr(algorithm, "awq") || strcasestr(algorithm, "svd") ||
        strcasestr(algorithm, "_sq"))
        return FP8_FAIL(arena->error, "the weights were smoothed (%.200s)" FP8_CANNOT_UNDO,
                        algorithm);
    if (*algorithm && !strcasestr(algorithm, "fp") && !strcasestr(algorithm, "mixed"))
        return FP8_FAIL(arena->error,
                        "the weights are quantized with ModelOpt's %.200s" FP8_CANNOT_UNDO,
                        algorithm);
    return !*algorithm || strcasestr(algorithm, "mixed") ||
           FP8_APPEND(arena, config->declared,
                      (Fp8Declared){{0, 0}, .bits = strcasestr(algorithm, "fp4") ? 4 : 8});
}

const Fp8Layout fp8_modelopt = {
    .name = "modelopt",
    .packed_suffix = "",
    .scale_suffix = "_scale",
    .engines = FP8_SERVING_ENGINES,
    .lists_wide = true,
    .checks_suffixes = true,
    .methods = "modelopt",
    .read_config = read_config,
};
