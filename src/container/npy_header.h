// The header of a .npy file or .npz member.
#pragma once

#include "core/tensor.h"

#define FP8_NPY_MAGIC "\x93NUMPY"

enum { FP8_NPY_PREFIX_BYTES = 12, FP8_NPY_MAX_HEADER_BYTES = 65536 };

typedef struct {
    const Fp8Dtype *dtype;
    Fp8Shape shape;
    bool fortran_order, big_endian;
} Fp8NpyHeader;

// Where the data starts, from the file's first FP8_NPY_PREFIX_BYTES.
bool fp8_npy_data_offset(size_t *offset, const uint8_t *prefix, Fp8Error *error);

// `bytes` is everything before the data, and a NUL. `given` names an opaque or unsigned type of the
// same size, and may be NULL.
bool fp8_npy_parse(Fp8NpyHeader *header, const uint8_t *bytes, const Fp8Dtype *given,
                   Fp8Error *error);

bool fp8_npy_write_header(Fp8Text *text, const Fp8Tensor *tensor, Fp8Error *error);
