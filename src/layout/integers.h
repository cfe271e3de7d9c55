// Finds the tensors of a weight that another tool quantized to integers.
#pragma once

#include "layout/comfyui.h"

// `weight` holds just a tensor. It gets a layout if the config's method names integer codes so, and
// an error then says why its values cannot be known.
bool fp8_find_integers(Fp8Weight *weight, Fp8Arena *arena, const Fp8Names *tensors,
                       const Fp8Config *config, Fp8TensorReader *read);
