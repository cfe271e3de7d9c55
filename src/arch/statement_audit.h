// Finds statements in a checkpoint's configs that its weights belie, beyond the quantization
// config that was read. Those that an engine acts on are faults.
#pragma once

#include "layout/detect.h"

bool fp8_audit_statements(Fp8Findings *findings, Fp8Arena *arena, const Fp8Contents *contents);
