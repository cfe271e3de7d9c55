// What the calls and persistent ids in torch.save's pickle mean.
#pragma once

#include "container/pickle.h"
#include "container/strided.h"

typedef struct {
    const char *key;
    const char *class_name;
    const Fp8Dtype *dtype; // NULL for a class that no tensor is read from
    uint64_t element_bytes, bytes;
    Fp8Range part; // the bytes that a tensor may use: all, except in very old files
} Fp8TorchStorage;

typedef struct {
    Fp8TorchStorage storage;
    const Fp8Dtype *dtype;
    Fp8Shape shape;  // differs from the view's for packed types
    Fp8Strided view; // its offset counts from the storage's start
} Fp8TorchTensor;

// Whether it stands for a storage or a tensor of any kind, even one that cannot be read.
bool fp8_torch_is_data(const Fp8PickleValue *value);

// The class of an object, or the function that would make it; "" if it has no name.
const char *fp8_torch_class_of(const Fp8PickleValue *value);

// Both take a value that is data. A tensor is checked to lie within its storage.
bool fp8_torch_storage(Fp8TorchStorage *storage, const Fp8PickleValue *value, Fp8Error *error);
bool fp8_torch_tensor(Fp8TorchTensor *tensor, const Fp8PickleValue *value, Fp8Error *error);
