#include "run/parts.h"

#include <stdlib.h>

#include "base/checked.h"

static int largest_first(const void *a, const void *b) {
    const Fp8Output *x = *(Fp8Output *const *)a;
    const Fp8Output *y = *(Fp8Output *const *)b;
    if (x->outline.bytes != y->outline.bytes)
        return x->outline.bytes > y->outline.bytes ? -1 : 1;
    return strcmp(x->file.name, y->file.name);
}

// Each shard goes to the part that has the least so far.
bool fp8_parts_assign(Fp8Plan *plan, Fp8Arena *arena, uint64_t part, uint64_t parts) {
    const size_t count = plan->outputs.count;
    const size_t busy_parts = fp8_min(parts, count);
    Fp8Output **outputs = FP8_NEW(arena, Fp8Output *, count);
    uint64_t *loads = FP8_NEW(arena, uint64_t, busy_parts);
    if (!outputs || !loads)
        return false;
    for (size_t i = 0; i < count; i++)
        outputs[i] = plan->outputs.items[i];
    qsort(outputs, count, sizeof(Fp8Output *), largest_first);
    for (size_t i = 0; i < count; i++) {
        size_t lightest = 0;
        for (size_t k = 1; k < busy_parts; k++)
            lightest = loads[k] < loads[lightest] ? k : lightest;
        loads[lightest] += outputs[i]->is_shard ? outputs[i]->outline.bytes : 0;
        outputs[i]->skipped = !outputs[i]->is_shard || lightest + 1 != part;
    }
    return true;
}
