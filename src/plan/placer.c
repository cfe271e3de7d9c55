#include "plan/placer.h"

#include <stdlib.h>

#include "layout/metadata.h"

Fp8Output *fp8_placer_add_output(const Fp8Placer *self, const char *name,
                                 const Fp8Container *container) {
    Fp8Output *output = FP8_NEW(self->arena, Fp8Output, 1);
    if (!output || !FP8_APPEND(self->arena, self->plan->outputs, output))
        return NULL;
    output->file = (Fp8File){.name = name, .container = container};
    return output;
}

bool fp8_place_product(Fp8Output *output, Fp8Arena *arena, const Fp8Product *product) {
    bool ok = true;
    for (size_t i = 0; ok && i < product->tensors.count; i++) {
        product->tensors.items[i]->file = &output->file;
        ok = FP8_APPEND(arena, output->file.tensors, product->tensors.items[i]);
    }
    for (size_t i = 0; ok && i < product->tasks.count; i++)
        ok = FP8_APPEND(arena, output->tasks, product->tasks.items[i]);
    return ok;
}

bool fp8_placer_copy_metadata(const Fp8Placer *self, Fp8Pairs *metadata, const Fp8File *from,
                              bool keeps) {
    Fp8Names present = {0};
    for (size_t i = 0; i < metadata->count; i++)
        if (!fp8_names_put(&present, self->arena, metadata->items[i].key, metadata))
            return false;
    for (size_t i = 0; i < from->metadata.count; i++) {
        Fp8Pair pair = from->metadata.items[i];
        if ((!keeps && fp8_metadata_is_on_quantization(&from->metadata, pair)) ||
            fp8_names_get(&present, pair.key))
            continue;
        if (!(pair.value = fp8_metadata_without(self->arena, pair, &self->widened)) ||
            !FP8_APPEND(self->arena, *metadata, pair))
            return false;
    }
    return true;
}

static int by_offset(const void *a, const void *b) {
    const uint64_t x = ((const Fp8Extent *)a)->offset;
    const uint64_t y = ((const Fp8Extent *)b)->offset;
    return (x > y) - (x < y);
}

bool fp8_placer_frame_shard(const Fp8Placer *self, Fp8Output *output, const Fp8Weights *quantized) {
    Fp8Framing *framing = &output->framing;
    Fp8File *file = &output->file;
    output->is_shard = true;
    framing->gzip = self->planning->request->gzip;
    if ((quantized->count && !fp8_metadata_write(&file->metadata, self->arena,
                                                 self->plan->choices.target.layout, quantized)) ||
        !file->container->lay_out(framing, self->arena, file))
        return false;
    const size_t around_data = framing->literals.count;
    for (size_t i = 0; i < file->tensors.count; i++) {
        const Fp8Tensor *tensor = file->tensors.items[i];
        if (tensor->contents &&
            !FP8_APPEND(
                self->arena, framing->literals,
                (Fp8Extent){tensor->offset, (const uint8_t *)tensor->contents, tensor->bytes}))
            return false;
    }
    if (framing->literals.count > around_data)
        qsort(framing->literals.items, framing->literals.count, sizeof(Fp8Extent), by_offset);
    return true;
}
