// Works out which elements share a scale, in checkpoints that other tools wrote.
#pragma once

#include "layout/config.h"

// Sets the block of a weight whose shape and planes are known. The error explains a scale that fits
// nothing, or more than one thing.
bool fp8_geometry_infer(Fp8Weight *weight, const Fp8Config *config, Fp8Error *error);

// Likewise, for writers that stretch a scale evenly over its weight.
bool fp8_geometry_broadcast(Fp8Weight *weight, Fp8Error *error);

// Whether the config declares a kind of weight that this one is.
bool fp8_geometry_is_declared(const Fp8Weight *weight, const Fp8Config *config);
