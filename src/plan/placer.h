// The steps that fill one output file, whether it follows an input file or is cut anew.
#pragma once

#include "plan/plan.h"

typedef struct {
    Fp8Plan *plan;
    Fp8Arena *arena;
    const Fp8Planning *planning;
    size_t next; // product

    // Of the checkpoint at hand.
    Fp8Arena scratch; // for what only placing needs
    bool keeps; // the input's quantization, with its metadata and config, goes into the output
    Fp8Names widened; // the weights that it then no longer describes
} Fp8Placer;

Fp8Output *fp8_placer_add_output(const Fp8Placer *self, const char *name,
                                 const Fp8Container *container);
bool fp8_place_product(Fp8Output *output, Fp8Arena *arena, const Fp8Product *product);
bool fp8_placer_copy_metadata(const Fp8Placer *self, Fp8Pairs *metadata, const Fp8File *from,
                              bool keeps);
bool fp8_placer_frame_shard(const Fp8Placer *self, Fp8Output *output, const Fp8Weights *quantized);
