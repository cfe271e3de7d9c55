// What an adapter's config and alphas say: whether it is a plain LoRA, and each layer's scale.
#pragma once

#include "adapter/adapter.h"

#define FP8_NOT_MERGED ", which fp8conv does not merge; merge it with the tool that trained it"

bool fp8_adapter_check_settings(const Fp8Adapter *adapter, Fp8Error *error);

// Sets the factor of each pair.
bool fp8_adapter_find_factors(Fp8Adapter *adapter, Fp8Arena *arena);

// NULL if it is not stated.
const cJSON *fp8_adapter_setting(const Fp8Adapter *adapter, const Fp8AdapterEntry *entry,
                                 const char *key);
