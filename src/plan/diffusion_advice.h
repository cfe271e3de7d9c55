// The way out where diffusers or ComfyUI would not load a checkpoint.
#pragma once

#include "plan/verdicts.h"

// What no choice of recipe would cure in one of these engines; else NULL.
const char *fp8_diffusion_cure(const Fp8Verdicts *verdicts, Fp8Engines engines);

// For a diffusion model that was quantized without --for, and that these engines would not load.
Fp8Label fp8_diffusion_pointer(const Fp8Verdicts *verdicts, Fp8Engines engines);

// Says why a pipeline's text encoder stays wide, if it does, and how to quantize it.
bool fp8_note_wide_encoder(Fp8Choices *choices, Fp8Arena *arena, const Fp8Verdicts *verdicts,
                           size_t checkpoint);
