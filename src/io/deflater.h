// Writes one gzip member, compressing blocks of a fixed size on several threads. The bytes do not
// depend on the number of threads.
#pragma once

#include "io/descriptor.h"

typedef struct Fp8Deflater Fp8Deflater;

bool fp8_deflater_open(Fp8Deflater **deflater, int fd, unsigned threads, const Fp8Cancel *cancel,
                       Fp8Error *error);
bool fp8_deflater_write(Fp8Deflater *deflater, const uint8_t *bytes, size_t size, Fp8Error *error);
bool fp8_deflater_finish(Fp8Deflater *deflater, Fp8Error *error);
void fp8_deflater_close(Fp8Deflater *deflater);
