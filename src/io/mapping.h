// Writes to a file through a shared mapping, from any number of threads at once.
#pragma once

#include "io/framing.h"

typedef struct Fp8Mapping Fp8Mapping;

// The file's space must be reserved. About `resident_bytes` of it stay mapped at a time. NULL where
// a mapping is unsafe or impossible, which is no error.
Fp8Mapping *fp8_mapping_open(int fd, uint64_t size, uint64_t resident_bytes);
void fp8_mapping_close(Fp8Mapping *mapping);

// False if it is better written the plain way, which also gives the reason for any failure.
bool fp8_mapping_write(Fp8Mapping *mapping, Fp8Extent extent);
