// Reads an adapter's file and config, as PEFT, diffusers and kohya save them.
#pragma once

#include "adapter/adapter.h"

// The file that a path stands for, which may be a folder.
const char *fp8_adapter_file(Fp8Arena *arena, const char *path);

// `model` is that file, opened. Close the adapter in either case.
bool fp8_adapter_read(Fp8Adapter *adapter, Fp8Model *model);
void fp8_adapter_close(Fp8Adapter *adapter);
