// torch.save keeps every name of a tied weight, where transformers' save_pretrained keeps one.
#pragma once

#include "container/model.h"

// Leaves out the names that loaders are sure to tie again, given the checkpoint's config. A name
// too many only costs room, and one too few gives a random layer, so in doubt it stays.
bool fp8_ties_drop_aliases(Fp8Model *model, Fp8Checkpoint *checkpoint);
