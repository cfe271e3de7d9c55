// Shares out bytes among items that can each be had in several sizes, for least damage in all.
#pragma once

#include <stdint.h>

#include "base/arena.h"

enum { FP8_MOST_OFFERS = 12 };

typedef struct {
    uint64_t bytes;
    double damage;
    bool is_ruled_out;
} Fp8Offer;

typedef struct {
    Fp8Offer offers[FP8_MOST_OFFERS];
    size_t smallest, chosen; // among those
} Fp8Item;

typedef struct {
    Fp8Item *items;
    size_t count, offer_count;
    FP8_LIST(struct Fp8Upgrade) upgrades; // by the damage that each byte saves
} Fp8Allotment;

// After the offers are set, of which each item needs at least one.
bool fp8_allotment_rank(Fp8Allotment *self, Fp8Arena *arena);

// Chooses for each item, and returns the bytes beyond the smallest offers: at most `spare_bytes`.
uint64_t fp8_allot(Fp8Allotment *self, uint64_t spare_bytes);
