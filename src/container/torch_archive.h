// The two forms of a file from torch.save: a zip archive, and before PyTorch 1.6 a row of pickles.
#pragma once

#include "container/pickle.h"
#include "container/zip.h"

typedef struct {
    Fp8PickleValue *root;
    size_t pickle_bytes;
    Fp8Names storages; // Fp8ZipMember by key, in either form
    bool big_endian;
} Fp8TorchArchive;

bool fp8_torch_is_legacy(const uint8_t *head, size_t size);

// The archive's pickle; NULL if it is not PyTorch's.
const Fp8ZipMember *fp8_torch_find_pickle(const Fp8ZipMembers *members);

// The result points into `members`.
bool fp8_torch_read_zip(Fp8TorchArchive *archive, Fp8Arena *arena, Fp8Source *source,
                        const Fp8ZipMembers *members);

// The arena must be empty.
bool fp8_torch_read_legacy(Fp8TorchArchive *archive, Fp8Arena *arena, Fp8Source *source);
