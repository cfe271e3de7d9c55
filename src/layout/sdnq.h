// How the sdnq package reads its config.
#pragma once

#include "layout/layout.h"

// Whether it builds the layer of this weight wide. It expects a scale for any other linear layer.
bool fp8_sdnq_lists_wide(const Fp8Config *config, const char *name);
