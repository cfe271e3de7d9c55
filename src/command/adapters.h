// --lora: opens the adapters, and attaches them to an input.
#pragma once

#include "command/invocation.h"

typedef struct {
    Fp8ReadOptions options;
    Fp8Input *files;
    Fp8Adapter *items;
    size_t count;
} Fp8Adapters;

// Close them in either case, and after the last use of the input's weights.
bool fp8_adapters_open(Fp8Adapters *adapters, Fp8Input *input, const Fp8Invocation *invocation,
                       const Fp8Destination *destination);

// After the last read: fails if a file changed.
bool fp8_adapters_finish(const Fp8Adapters *adapters);
void fp8_adapters_close(const Fp8Adapters *adapters);
