// Groups a checkpoint's tensors into weights, whoever wrote them.
#pragma once

#include "layout/comfyui.h"
#include "layout/contents.h"

// What is wrong with a weight becomes a finding, and that weight is marked as obscured.
bool fp8_detect(Fp8Contents *contents, Fp8Findings *findings, Fp8Arena *arena,
                const Fp8Checkpoint *checkpoint, Fp8TensorReader *read);
