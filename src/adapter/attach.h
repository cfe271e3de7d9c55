// Finds the weights that an adapter changes, and gives each its delta.
#pragma once

#include "adapter/adapter.h"
#include "layout/contents.h"

// `contents` has one item for each checkpoint of the base. An entry that fits no weight is an
// error.
bool fp8_adapters_attach(const Fp8Adapter *adapters, size_t count, const Fp8Model *base,
                         const Fp8Contents *contents);
