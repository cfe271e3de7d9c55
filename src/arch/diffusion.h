// What names and configs tell about diffusion models, which often come as one file.
#pragma once

#include "layout/detect.h"

bool fp8_is_diffusion(const Fp8Contents *contents);

// Why diffusers or ComfyUI misreads this checkpoint in a layout of its own, as a sentence that
// lacks its subject; else NULL.
const char *fp8_diffusion_defect(Fp8Engine engine, const Fp8Contents *contents, bool is_folder);
