#include "output/parts.h"

#include <stdlib.h>

#include "base/checked.h"

static int largest_first(const void *a, const void *b) {
    const Fp8Output *x = **(Fp8Output * *const *)a;
    const Fp8Output *y = **(Fp8Output * *const *)b;
    if (x->input_bytes != y->input_bytes)
        return x->input_bytes > y->input_bytes ? -1 : 1;
    return strcmp(x->file.name, y->file.name);
}

// Each shard goes to the part that has the least to read so far. Output sizes would not do: under
// --keep-above a part knows only its own.
bool fp8_parts_assign(Fp8Results *results, Fp8Arena *arena, const Fp8Plan *plan, uint64_t part,
                      uint64_t parts) {
    const size_t count = plan->outputs.count;
    const size_t busy_parts = fp8_min(parts, count);
    Fp8Output ***places = FP8_NEW(arena, Fp8Output **, count); // in the plan's list
    uint64_t *bytes = FP8_NEW(arena, uint64_t, busy_parts);
    if (!places || !bytes)
        return false;
    for (size_t i = 0; i < count; i++)
        places[i] = &plan->outputs.items[i];
    qsort(places, count, sizeof *places, largest_first);
    for (size_t i = 0; i < count; i++) {
        const Fp8Output *output = *places[i];
        size_t lightest = 0;
        for (size_t k = 1; k < busy_parts; k++)
            lightest = bytes[k] < bytes[lightest] ? k : lightest;
        bytes[lightest] += output->input_bytes;
        if (output->is_shard && lightest + 1 == part)
            continue;
        results->outputs[places[i] - plan->outputs.items] = FP8_OUTPUT_SKIPPED;
        for (size_t k = 0; k < output->tasks.count; k++)
            results->tasks[output->tasks.items[k]->index].skipped = true;
    }
    return true;
}
