// FP8 from optimum-quanto. Its integer weights have the same names, and are refused by their type.
#include "layout/layout.h"

const Fp8Layout fp8_quanto = {
    .name = "quanto",
    .methods = "quanto",
    .spellings = {{"._data", "._scale", "", "quanto", .surely_codes = "*weight._data",
                   .surely_scale = "*weight._scale", .broadcasts = true}},
};
