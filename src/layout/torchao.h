// What torchao notes in a file's metadata: the class of each tensor, under that tensor's name.
#pragma once

#include "layout/layout.h"

#define FP8_TORCHAO_WIDE "{\"_type\": \"Tensor\"}"

bool fp8_torchao_names_a_class(Fp8Pair entry);

// Fails, naming the tensor, if the entry is of a class whose values fp8conv cannot know.
bool fp8_torchao_check_entry(Fp8Pair entry, Fp8Error *error);

bool fp8_torchao_owns_entry(const Fp8Pairs *metadata, Fp8Pair entry);
