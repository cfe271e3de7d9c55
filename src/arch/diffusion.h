// What names and configs tell about diffusion models, which often come as one file.
#pragma once

#include "layout/detect.h"

bool fp8_is_diffusion(const Fp8Contents *contents);

// Such as a pipeline's text encoder, which diffusers has transformers load.
bool fp8_is_transformers_model(const Fp8Contents *contents);

// Of a weight with scales. Other writers' files in that layout say nothing of themselves.
bool fp8_looks_like_bfl(const Fp8Weight *weight);
