// Brings NumPy's Fortran-order and big-endian arrays into row-major, little-endian form.
#pragma once

#include "container/container.h"
#include "container/npy_header.h"

// `headers` has one entry for each of the file's tensors. If any array needs it, all are rewritten
// into a temporary file, in bounded memory, which becomes the file's source.
bool fp8_npy_normalise(Fp8File *file, const Fp8NpyHeader *headers, Fp8Error *error);
