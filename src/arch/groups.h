// Sorts quantized weights into a config's groups, one for each recipe.
#pragma once

#include "arch/module_names.h"

// A lone group gets no targets. Several get disjoint ones, under every engine's names: engines
// differ on which wins where a module's name and its class both match.
bool fp8_find_groups(Fp8ConfigGroups *groups, Fp8Arena *arena, const Fp8QuantizedModel *model);
