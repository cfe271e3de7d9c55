// Moves a quantized weight to another layout without rounding it again.
#pragma once

#include "plan/product.h"

bool fp8_can_keep_codes(const Fp8Weight *weight, const Fp8Recipe *recipe);

// Whether the blocks are the same too, where the result, or each slice of it, has this shape.
bool fp8_can_repack(const Fp8Weight *weight, const Fp8Shape *shape, const Fp8Recipe *recipe);

// `task` is the one that would quantize.
bool fp8_emit_repack(const Fp8Emitter *emitter, const Fp8Task *task);
