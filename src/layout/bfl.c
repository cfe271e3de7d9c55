// FP8 with a scale per row, as Black Forest Labs publishes it and diffusers loads it from one file.
#include "layout/layout.h"

const Fp8Layout fp8_bfl = {
    .name = "bfl",
    .formats = "e4m3",
    .scales = "row",
    .scale_types = "f32",
    .holds = "e4m3 with --scale row and f32 scales",
    .usual_block = {1, FP8_ALL},
    .scale_suffix = "_scale",
    .scales_are_vector = true,
    .engines = 1 << FP8_DIFFUSERS,
    .caveat = "applies these scales only if from_single_file is given "
              "quantization_config=BFLQuantizationConfig()",
};
