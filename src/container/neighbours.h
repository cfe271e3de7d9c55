// The configs that lie beside a file which was named without its folder.
#pragma once

#include "container/model.h"

// They only explain the file's tensors: none is an input, and none is written.
bool fp8_neighbours_read(Fp8Model *model, Fp8Checkpoint *checkpoint, const Fp8File *file);

// One that is there but cannot be read or parsed has a path and no JSON. The JSON is the caller's.
bool fp8_neighbour_read(Fp8Document *document, Fp8Model *model, const char *name);
