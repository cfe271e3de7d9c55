// Meta's FP8 with a scale per row.
#include "layout/layout.h"

static bool read_config(Fp8Config *config, Fp8Arena *arena) {
    return FP8_APPEND(arena, config->declared, (Fp8Declared){FP8_PER_ROW, .bits = 8});
}

const Fp8Layout fp8_fbgemm = {.name = "fbgemm_fp8",
                              .engines = FP8_LANGUAGE_ENGINES,
                              .lists_wide = true,
                              .methods = "fbgemm_fp8",
                              .read_config = read_config};
