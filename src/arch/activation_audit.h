// Looks for each scale that a config announces for the layers' inputs and the key-value cache.
#pragma once

#include "arch/architecture.h"

bool fp8_audit_activations(Fp8Findings *findings, Fp8Arena *arena,
                           const Fp8Architecture *architecture);
