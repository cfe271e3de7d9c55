// The checks of `verify` that need only names: the config against the tensors, and fused partners.
#pragma once

#include "layout/detect.h"

bool fp8_audit(Fp8Findings *findings, Fp8Arena *arena, const Fp8Contents *contents);
