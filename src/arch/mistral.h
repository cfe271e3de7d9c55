// What vLLM makes of quantized weights in Mistral's own format: see fp8_mistral_params.
#pragma once

#include "core/recipe.h"
#include "layout/statements.h"

// Whether it loads them rightly once params.json announces this recipe.
bool fp8_mistral_takes(const Fp8Checkpoint *checkpoint, const Fp8Recipe *recipe);

// Its name for the module of a layer's matrix. Empty for any other weight.
Fp8Label fp8_mistral_module(const char *name);
