// The tensors and tasks that one decision, or one copied file, comes to.
#pragma once

#include "plan/task.h"

typedef struct {
    Fp8Tensors tensors; // without a file or an offset until they are placed
    Fp8Weights quantized;
    Fp8Tasks tasks;
    uint64_t bytes;
} Fp8Product;

typedef struct {
    Fp8Product *items;
    size_t task_count;
    Fp8Arena *written; // of a conversion: holds the tensors and weights that its tasks write
} Fp8Products;

// Adds to one product after another.
typedef struct {
    Fp8Arena *arena;
    Fp8Products *products;
    Fp8Product *product;
} Fp8Emitter;

// These add a copy, and return it or NULL. A task without elements is returned but not listed, and
// one whose first operand has no weight stands for a failed allocation.
const Fp8Tensor *fp8_emit_tensor(const Fp8Emitter *emitter, const Fp8Tensor *tensor);
const Fp8Task *fp8_emit_task(const Fp8Emitter *emitter, const Fp8Task *task);
