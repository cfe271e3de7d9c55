// Pairs a checkpoint's tensors into weights, whoever wrote them.
#ifndef FP8_DIALECT_DETECT_H
#define FP8_DIALECT_DETECT_H

#include "dialect/config.h"

typedef struct {
    const Fp8Checkpoint *checkpoint;
    Fp8Config config;
    Fp8Weights weights; // every tensor is in exactly one; in the order of their codes
    Fp8Names stacks;    // those of three dimensions, by name
    bool has_comfy_layers;
} Fp8Contents;

// Reads all of a small tensor.
typedef bool Fp8TensorReader(void *bytes, const Fp8Tensor *tensor, Fp8Error *error);

// What is wrong with a weight becomes a finding, and that weight is marked as obscured.
bool fp8_detect(Fp8Contents *contents, Fp8Findings *findings, Fp8Arena *arena,
                const Fp8Checkpoint *checkpoint, Fp8TensorReader *read);

// A weight's own type, or the one it had before quantizing, or the best guess at that.
const Fp8Dtype *fp8_dense_dtype(const Fp8Weight *weight);

#endif
