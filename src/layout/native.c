// fp8conv's own layout, for storage. The entry in each file's metadata is all that explains it.
#include "layout/layout.h"

const Fp8Layout fp8_native = {
    .name = "native",
    .formats = "*",
    .scales = "*",
    .scale_types = "*",
    .holds = "every recipe",
    .usual_block = {1, FP8_ALL},
    .mixes_recipes = true,
    .holds_stacks = true,
    .packed_suffix = "",
    .scale_suffix = "_scale",
    .global_suffix = "_global_scale",
    .global_divides = true,
    .fuses_layers = true,
    .methods = "fp8conv",
};
