// Looks among the tensors that no layout claimed for signs of a quantization that is unknown.
#pragma once

#include "layout/comfyui.h"
#include "layout/contents.h"

// Each sign is a finding, and makes the contents foreign.
bool fp8_check_leftovers(Fp8Contents *contents, Fp8Findings *findings, Fp8Arena *arena,
                         Fp8TensorReader *read);
