// What diffusers and ComfyUI cannot take, beyond the catalog's trials of whole models.
#pragma once

#include "arch/architecture.h"

typedef struct {
    const char *reason; // a sentence that lacks its subject, which is the engine
    const char *remedy;
} Fp8Obstacle;

// What keeps the engine from loading this checkpoint in any recipe of a layout that it reads. NULL
// if nothing does.
const Fp8Obstacle *fp8_diffusion_obstacle(const Fp8Architecture *architecture, Fp8Engine engine,
                                          const Fp8Layout *layout, bool is_folder);

// Whether the engine takes this one weight only wide, whatever holds for its type of layer.
bool fp8_diffusion_needs_wide(const Fp8Architecture *architecture, Fp8Engine engine,
                              const char *name, const Fp8Scheme *scheme);
