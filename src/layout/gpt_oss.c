// The MXFP4 experts of gpt-oss, as transformers and as its own repository name them.
#include "layout/layout.h"

const Fp8Layout fp8_gpt_oss = {
    .name = "gpt-oss",
    .methods = "mxfp4",
    .spellings = {{"_blocks", "_scales", "", "gpt-oss", .surely_codes = "*_proj_blocks",
                   .in_blocks = true, .transposed = true},
                  {".blocks", ".scales", "", "gpt-oss", .surely_codes = "*_weight.blocks",
                   .in_blocks = true}},
};
