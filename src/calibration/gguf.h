// GGUF, as far as an imatrix needs it.
#pragma once

#include "calibration/cursor.h"
#include "core/tensor.h"

enum { FP8_MOST_IMATRIX_TENSORS = 100000 };

bool fp8_gguf_probe(const uint8_t *head, size_t size);

// Refuses any GGUF file but an imatrix. Shapes are turned to have the innermost dimension last.
bool fp8_gguf_list_imatrix(Fp8Tensors *tensors, Fp8Cursor *cursor);
