// A head that is tied to the embedding is one tensor, and an adapter changes each of them apart.
#pragma once

#include "adapter/adapter.h"

// Where that happens, gives the model's first checkpoint a head of its own, says so in its config,
// and sets `*changed`.
bool fp8_untie_for_adapters(bool *changed, Fp8Model *base, const Fp8Adapter *adapters, size_t count,
                            const char *catalog);
