// The modules that loaders must be told to leave alone.
#pragma once

#include "arch/module_names.h"

// As exact names and, if the layout takes them, as "re:" patterns.
bool fp8_ignore_list(Fp8Strings *ignored, Fp8Arena *arena, const Fp8QuantizedModel *model);
