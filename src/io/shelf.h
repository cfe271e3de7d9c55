// Room for blocks of bytes that come and go: small ones in memory, the others in a temporary file.
// Its places are used again, so it stays small even where a file system cannot make holes.
#pragma once

#include "base/arena.h"
#include "base/checked.h"

enum { FP8_SMALL_BLOCK = 64 << 10, FP8_LARGEST_BLOCK = 16 << 20 };

// Empty when zeroed.
typedef struct {
    bool is_open;
    int fd;
    uint64_t end;
    FP8_LIST(uint64_t) vacant;
} Fp8Shelf;

typedef struct {
    uint8_t *memory; // NULL if it lies in the file
    uint64_t offset;
} Fp8Place;

// One thread at a time may call these two.
bool fp8_shelf_reserve(Fp8Place *place, Fp8Shelf *shelf, Fp8Arena *arena, uint64_t size);
void fp8_shelf_vacate(Fp8Shelf *shelf, Fp8Arena *arena, Fp8Place *place);

bool fp8_shelf_write(const Fp8Shelf *shelf, Fp8Place place, const void *bytes, size_t size,
                     uint64_t offset, Fp8Error *error);
bool fp8_shelf_read(const Fp8Shelf *shelf, Fp8Place place, void *bytes, size_t size,
                    uint64_t offset, Fp8Error *error);

uint64_t fp8_shelf_free_bytes(void); // on the file system that it would use
void fp8_shelf_close(Fp8Shelf *shelf);
