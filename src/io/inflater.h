// Decompresses a range of bytes, front to back.
#pragma once

#include "io/ranges.h"

typedef struct Fp8Inflater Fp8Inflater;

struct Fp8Source;

// As fp8_source_read_some. Sources inflate too, so the reader is passed in.
typedef bool Fp8ReadSome(struct Fp8Source *source, void *bytes, size_t size, uint64_t offset,
                         bool keep, size_t *got, Fp8Error *error);

// The range holds gzip members, or else a zip member's bare deflate stream.
bool fp8_inflater_open(Fp8Inflater **inflater, Fp8ReadSome *read, struct Fp8Source *source,
                       Fp8Range range, bool gzip, Fp8Error *error);

// `*got` is less than `size` only at a proper end; a cut or damaged stream is an error.
bool fp8_inflater_read(Fp8Inflater *inflater, void *bytes, size_t size, size_t *got,
                       Fp8Error *error);

void fp8_inflater_close(Fp8Inflater *inflater);
