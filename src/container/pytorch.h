// Files of torch.save, which are only read. Nothing in them is run.
#pragma once

#include "container/zip.h"

// For a zip archive in which fp8_torch_find_pickle finds one.
bool fp8_pytorch_list_zip(Fp8File *file, Fp8Arena *arena, const Fp8ReadOptions *options,
                          const Fp8ZipMembers *members);
