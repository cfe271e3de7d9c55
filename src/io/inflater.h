// Decompresses a range of a source, front to back.
#ifndef FP8_IO_INFLATER_H
#define FP8_IO_INFLATER_H

#include "io/source.h"

typedef struct Fp8Inflater Fp8Inflater;

// The range holds gzip members, or else a zip member's bare deflate stream.
bool fp8_inflater_open(Fp8Inflater **inflater, Fp8Source *source, Fp8Range range, bool gzip,
                       Fp8Error *error);

// `*got` is less than `size` only at a proper end; a cut or damaged stream is an error.
bool fp8_inflater_read(Fp8Inflater *inflater, void *bytes, size_t size, size_t *got,
                       Fp8Error *error);

void fp8_inflater_close(Fp8Inflater *inflater);

#endif
