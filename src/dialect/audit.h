// The checks of `verify` that need only names: the config against the tensors, and fused partners.
#ifndef FP8_DIALECT_AUDIT_H
#define FP8_DIALECT_AUDIT_H

#include "dialect/detect.h"

bool fp8_audit(Fp8Findings *findings, Fp8Arena *arena, const Fp8Contents *contents);

#endif
