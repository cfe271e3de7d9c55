// The checks of `verify` that need only names: the config against the tensors, and fused partners.
#pragma once

#include "arch/architecture.h"

// The ignore list must also have the names that `engines` go by.
bool fp8_audit(Fp8Findings *findings, Fp8Arena *arena, const Fp8Architecture *architecture,
               Fp8Engines engines);
