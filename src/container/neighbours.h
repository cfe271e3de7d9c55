// The configs that lie beside a file which was named without its folder.
#pragma once

#include "container/model.h"

// They only explain the file's tensors: none is an input, and none is written.
bool fp8_neighbours_read(Fp8Model *model, Fp8Checkpoint *checkpoint, const Fp8File *file);
