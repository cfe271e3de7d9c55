#include "plan/allotment.h"

#include <stdlib.h>

typedef struct Fp8Upgrade {
    size_t item, to, index;
    double gain; // per byte
} Upgrade;

static size_t smallest_of(const Fp8Item *item, size_t count) {
    const Fp8Offer *best = NULL;
    for (const Fp8Offer *offer = item->offers; offer < item->offers + count; offer++)
        if (!offer->is_ruled_out && (!best || offer->bytes < best->bytes ||
                                     (offer->bytes == best->bytes && offer->damage < best->damage)))
            best = offer;
    return best ? (size_t)(best - item->offers) : 0;
}

// Its gain is 0 if there is none.
static Upgrade best_upgrade(const Fp8Allotment *self, size_t item, size_t from,
                            uint64_t spare_bytes) {
    const Fp8Offer *offers = self->items[item].offers;
    Upgrade best = {item, from, self->upgrades.count, 0};
    for (size_t to = 0; to < self->offer_count; to++) {
        const uint64_t bytes = offers[to].bytes - offers[from].bytes;
        if (offers[to].is_ruled_out || offers[to].bytes <= offers[from].bytes ||
            bytes > spare_bytes)
            continue;
        const double gain = (offers[from].damage - offers[to].damage) / (double)bytes;
        if (gain > best.gain) {
            best.to = to;
            best.gain = gain;
        }
    }
    return best;
}

static int best_first(const void *a, const void *b) {
    const Upgrade *x = a;
    const Upgrade *y = b;
    return x->gain != y->gain ? (x->gain > y->gain ? -1 : 1)
                              : (x->index > y->index) - (x->index < y->index);
}

bool fp8_allotment_rank(Fp8Allotment *self, Fp8Arena *arena) {
    self->upgrades.count = 0;
    for (size_t i = 0; i < self->count; i++) {
        self->items[i].smallest = smallest_of(&self->items[i], self->offer_count);
        for (Upgrade step = best_upgrade(self, i, self->items[i].smallest, UINT64_MAX);
             step.gain > 0; step = best_upgrade(self, i, step.to, UINT64_MAX))
            if (!FP8_APPEND(arena, self->upgrades, step))
                return false;
    }
    if (self->upgrades.count)
        qsort(self->upgrades.items, self->upgrades.count, sizeof(Upgrade), best_first);
    return true;
}

uint64_t fp8_allot(Fp8Allotment *self, uint64_t spare_bytes) {
    uint64_t spent = 0;
    for (size_t i = 0; i < self->count; i++)
        self->items[i].chosen = self->items[i].smallest;
    // Where an upgrade no longer fits, a lesser one of that item may.
    for (size_t i = 0; i < self->upgrades.count; i++) {
        const size_t index = self->upgrades.items[i].item;
        Fp8Item *item = &self->items[index];
        const size_t to = best_upgrade(self, index, item->chosen, spare_bytes - spent).to;
        spent += item->offers[to].bytes - item->offers[item->chosen].bytes;
        item->chosen = to;
    }
    return spent;
}
